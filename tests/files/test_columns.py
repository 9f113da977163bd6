"""What becomes of each kind of column, in training and in new rows."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

import manyfit as mf
from manyfit.files import Layout, csv_text, read_new_rows, read_table
from support import shared_path

N = 40
RNG = np.random.default_rng(0)
BASE = {"x": RNG.normal(size=N), "class": np.repeat(["a", "b"], N // 2)}
SCATTERED = RNG.choice(5000, N, replace=False)


@pytest.fixture
def read(tmp_path):
    def read(columns, **options):
        pd.DataFrame({**columns, **BASE, **columns}).to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv", **options)

    return read


def repeat(*cells):
    return np.resize(np.array(cells, dtype=object), N)


@pytest.mark.parametrize(
    "labels", [("NA", "None"), ("01", "1"), ("+", "-"), ("nan", "null"), ("A", "a"), ("?", "=1")]
)
def test_labels_stay_as_written(read, labels):
    assert read({"class": repeat(*labels)}).y.tolist() == repeat(*labels).tolist()


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("n", np.arange(N) + 101, "identifier"),
        ("shuffled", RNG.permutation(N), "identifier"),
        ("PatientID", SCATTERED // 500, "groups"),
        ("Sample code number", SCATTERED, "identifier"),
        ("tag", [f"{value:05}" for value in SCATTERED], "identifier"),
        ("tag", [f"{value}_{value % 7}" for value in SCATTERED], "identifier"),
        ("visit", repeat("2024-01-02", "2024-01-03"), "identifier"),
        ("tag", [f"{value}A" for value in SCATTERED], "identifier"),
        ("account", SCATTERED + 10**11, "identifier"),
        ("No", np.arange(N) % 20, "identifier"),
        ("visit_date", SCATTERED + 42000, "identifier"),
        ("Admission date", SCATTERED / 8 + 45000, "identifier"),
        ("study date", SCATTERED // 20, "identifier"),
        ("seen", 20240101 + SCATTERED % 28, "identifier"),
        ("seen", repeat("2024-01", "2024-02", "2024-03"), "identifier"),
        ("ticket", [f"{'PC ' * (v % 4 == 0)}{v}" for v in SCATTERED.tolist()], "identifier"),
        ("part", [f"{v}{'B' * (v % 4 == 0)}" for v in SCATTERED.tolist()], "identifier"),
        ("batch_id", repeat(1, 2), "identifier"),
        ("class_id", np.repeat([7, 9], N // 2), "identifier"),
        ("age", RNG.permutation(N) + 20, "numeric"),
        ("NO", SCATTERED % 30, "numeric"),
        ("candidate_income", SCATTERED + 10_000, "numeric"),
        ("sales to date", SCATTERED + 10_000, "numeric"),
        ("days since date", SCATTERED, "numeric"),
        ("case", repeat(0, 1), "numeric"),
        ("animal", repeat("cat", "dog", "hen"), "categorical"),
        ("deck", repeat("3rd", "1st", "3rd", "3rd", "2nd"), "categorical"),
        ("pain", repeat("1. Mild", "1. Mild", "2. Bad"), "categorical"),
        ("income", SCATTERED, "numeric"),
        ("glycemic index", SCATTERED, "numeric"),
        ("acid", SCATTERED, "numeric"),
        ("ID", RNG.random(N), "numeric"),
        ("depth", np.sort(RNG.random(N)), "numeric"),
        ("age", np.sort(SCATTERED // 200), "numeric"),
        ("block", repeat("B1", "B2", "B3"), "categorical"),
        ("place", repeat("1st", "2nd", "3rd"), "categorical"),
        ("ticked", repeat("x", ""), "categorical"),
        ("same", repeat(3), "unused"),
        ("blank", repeat(""), "unused"),
    ],
)
def test_roles(read, name, values, role):
    data = read({name: values}, target="class")
    assert (data.audit.columns[0].name, data.audit.columns[0].role) == (name, role)
    assert name in str(data.audit)
    assert (data.X.shape[1] > 1) == (role in ("numeric", "categorical"))


def test_options_override_roles(read):
    assert "year" in read({"year": np.arange(N) + 1980}, numeric=["YEAR"]).X
    assert read({"site": repeat(1, 2, 3)}, categorical=["site"]).X.shape[1] == 4
    assert list(read({"g1": SCATTERED, "g2": SCATTERED}, ignore=["g*"]).X) == ["x"]
    assert list(read({"g1": SCATTERED, "g2": SCATTERED}, ignore=["g1, g2"]).X) == ["x"]
    data = read({"farm": repeat("n", "s")}, groups="farm")
    assert (list(data.X), data.groups[:2].tolist()) == (["x"], ["n", "s"])
    with pytest.raises(ValueError, match="did you mean 'farm'"):
        read({"farm": SCATTERED}, ignore=["farms"])


@pytest.mark.parametrize("values", [np.arange(N) // 2, [f"S{row // 2}" for row in range(N)]])
def test_repeated_identifier_groups_the_rows(read, values):
    data = read({"Subject": values})
    assert (list(data.X), len(set(data.groups))) == (["x"], N // 2)
    assert read({"Subject": values}, ignore=["subject"]).groups is None


def test_a_few_numbers_among_one_word_are_not_categories(read):
    with pytest.raises(ValueError, match="line 2 has 'ND'"):
        read({"lead": ["ND"] * 32 + [*BASE["x"][:8]]})


def test_rising_first_column_is_neither_used_nor_dropped_unasked(read):
    rising = {"Proband": np.sort(SCATTERED)}
    with pytest.raises(ValueError, match=r"--ignore .* --numeric"):
        read(rising)
    assert "Proband" in read(rising, numeric=["Proband"]).X


@pytest.mark.parametrize("word", ["about 3", "inf", "#DIV/0!", "<0.1", "3 kg", "1_0", "1e999"])
def test_stray_word_is_reported_with_its_line(read, word):
    cells = BASE["x"].astype(object)
    cells[5] = word
    with pytest.raises(ValueError, match=f"column 'x' holds numbers, but line 7 has '{word}'"):
        read({"x": cells})
    assert np.flatnonzero(read({"x": cells}, layout=Layout(missing=[word])).X.x.isna()) == [5]


def test_na_is_a_category_unless_the_file_writes_it_among_numbers(read):
    region = repeat("EU", "NA", "AS", "None")
    assert read({"region": region}).audit.columns[0].categories == ("AS", "EU", "NA", "None")
    column = read({"region": region, "x": repeat(1.5, 2, "NA")}).audit.columns[0]
    assert (column.categories, column.missing) == (("AS", "EU", "None"), 10)


def test_two_spellings(read):
    labels = repeat("yes", "no", "yes", "Yes")
    with pytest.raises(ValueError, match="'Yes' on line 5"):
        read({"class": labels})
    assert read({"class": labels}, spellings="merge").audit.classes == {"no": 10, "yes": 30}
    assert len(read({"class": labels}, spellings="keep").audit.classes) == 3


def test_rows_without_a_class_are_counted(read):
    data = read({"class": repeat("a", "b", "a", "")})
    assert len(data.X) == 30
    assert "left out 10 rows with no class: line 5, 9" in str(data.audit)


def test_measurement_is_refused_as_target(read):
    with pytest.raises(ValueError, match="does not hold classes"):
        read({}, target="x")


@pytest.mark.parametrize("unit", ["{}", "${}", "{} kg"])
@pytest.mark.parametrize(
    "values",
    [np.arange(6000) % 2000, np.random.default_rng(0).lognormal(4, 1, 6000).astype(int)],
    ids=["thousands", "a thin tail"],
)
def test_whole_numbers_with_many_values_are_not_classes(tmp_path, values, unit):
    frame = pd.DataFrame({"x": np.sin(np.arange(6000)), "price": map(unit.format, values)})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"'price' .* does not hold classes"):
        read_table(path, "price")
    assert len(read_table(path, "price", categorical=["price"]).audit.classes) == len(set(values))


def test_hundreds_of_numbered_classes_are_classes(tmp_path):
    frame = pd.DataFrame({"x": np.sin(np.arange(3000)), "class": np.arange(3000) % 500})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(read_table(tmp_path / "t.csv").audit.classes) == 500


@pytest.mark.parametrize("columns", ["glucose", "GLUCOSE", "gl*", "glucose, x"])
def test_a_missing_mark_for_some_columns(read, tmp_path, columns):
    cells = {"glucose": repeat("0", "90", "0.0", "120"), "births": repeat(0, 1, 2)}
    data = read(cells, layout=Layout(missing=[f"{columns}=0"]))
    assert_array_equal(data.X.glucose, repeat(np.nan, 90, np.nan, 120).astype(float))
    assert_array_equal(data.X.births, cells["births"])
    assert data.encoder.encode(read_new_rows(tmp_path / "t.csv", data.encoder).frame).equals(data.X)


def test_missing_marks_are_checked_and_a_pattern_spares_the_classes(read):
    cells = {"soil": repeat("clay", "x", "loam"), "sex": repeat("x", "y"), "z": repeat(1, 2, "<=1")}
    data = read(cells, layout=Layout(missing=["soil=x", "<=1"]))
    assert [column.missing for column in data.audit.columns[:3]] == [13, 0, 13]
    with pytest.raises(ValueError, match="--missing; did you mean 'soil'"):
        read(cells, layout=Layout(missing=["soils=x"]))
    assert len(read({"class": repeat(0, 1)}, layout=Layout(missing=["*=0"])).y) == N


def test_a_pattern_keeps_its_separators(read):
    assert list(read({"g_1": SCATTERED, "gap": SCATTERED}, ignore=["g_*"]).X) == ["gap", "x"]


def test_imputer_only_where_cells_are_missing(read):
    model = DummyClassifier()
    assert read({}).prepare(model) is model
    assert read({"z": repeat(1, 2, "")}).prepare(model)[-1] is model


def test_the_imputer_passes_on_the_columns_names(read, tmp_path):
    data = read({"z": repeat(1, 2, "")})
    fitted = clone(data.prepare(mf.LogisticClassifier(penalty=0))).fit(data.X, data.y)
    (table,) = fitted[-1].summary().tables.values()
    assert list(table.index) == ["(intercept)", *data.X]
    mf.save(fitted, tmp_path / "model")
    assert_array_equal(mf.load(tmp_path / "model").predict(data.X), fitted.predict(data.X))


def test_the_imputer_is_not_fitted_once_for_each_resample(read, monkeypatch):
    data = read({"z": repeat(1, 2, "")})
    monkeypatch.setattr("sklearn.impute.SimpleImputer.fit", None)
    result = mf.evaluate(data.prepare(mf.LinearDiscriminant()), data.X, data.y, mf.Bootstrap(5))
    assert not result.fits.failed


def test_a_table_prints_as_its_audit(read):
    data = read({})
    assert repr(data) == str(data.audit)


def test_a_data_frame_is_not_a_file():
    with pytest.raises(TypeError, match=r"not a DataFrame.*to_csv"):
        read_table(pd.DataFrame({"class": ["a", "b"]}))


def test_credit_loses_no_row():
    data = read_table(shared_path("data/credit.csv"))
    assert data.X.shape == (690, 42)
    assert sum(column.missing for column in data.audit.columns) == 67


def test_new_rows_are_matched_by_name(read, tmp_path):
    data = read({"city": repeat("Oslo", "Rome", "Oslo", "Lima"), "x": repeat(1.0, 3.0)})
    encoder = clone(data.encoder).fit(data.frame)
    (tmp_path / "new.csv").write_text("X;ref;City\n0,5;007;rome\n;008;Kyiv\n2;009;\n")
    new = read_new_rows(tmp_path / "new.csv", encoder)
    shares = [0.25, 0.5, 0.25]
    assert_allclose(encoder.transform(new.frame), [[0, 0, 1, 0.5], [*shares, 2], [*shares, 2]])
    assert new.others.ref.tolist() == ["007", "008", "009"]
    assert "'Kyiv', which the model never saw" in new.notes[0]
    (tmp_path / "new.csv").write_text("ref,city\n1,Oslo\n")
    with pytest.raises(ValueError, match="needs the column 'x'"):
        read_new_rows(tmp_path / "new.csv", encoder)


def test_formulas_stay_text_in_csv_output():
    texts = ["=1+1", "@SUM(A1)", "-2+3", "\t=1", "+", "-1", "a\x1b[2J"]
    written = csv_text(pd.DataFrame({"=name": texts, "value": -1.5}))
    back = pd.read_csv(io.StringIO(written))
    assert back["'=name"].tolist() == [
        *(f"'{t}" for t in texts[:3]),
        "\\t=1",
        "+",
        "-1",
        "a\\x1b[2J",
    ]
    assert_array_equal(back.value, -1.5)


@pytest.mark.parametrize(
    ("labels", "other", "classes"),
    [
        (("0", "1", "0", "NA"), (1, 3, 5), ["0", "1"]),
        (("a", "b", "a", "?"), (1, 3, 5), ["a", "b"]),
        (("a", "b", "a", "NA"), (1, 3, "NA"), ["a", "b"]),
        (("AS", "EU", "AS", "NA"), (1, 3, 5), ["AS", "EU", "NA"]),
        (("1", "2", "1", "None"), (1, 3, 5), ["1", "2", "None"]),
    ],
)
def test_a_mark_of_no_value_is_not_a_class(read, labels, other, classes):
    assert list(read({"class": repeat(*labels), "z": repeat(*other)}).audit.classes) == classes


def test_a_blank_identifier_does_not_undo_the_groups(read):
    subjects = ["", "", *(f"S{row // 2}" for row in range(2, N))]
    data = read({"Subject": subjects, "referrer id": [*[""] * 20, *subjects[20:]]})
    assert len(set(data.groups)) == N // 2 + 1


def test_ones_and_blanks_are_a_ticked_box(read, tmp_path):
    data = read({"smoker": repeat("1", "")})
    assert data.X["smoker=1"].tolist() == [1, 0] * (N // 2)
    assert data.encoder.encode(read_new_rows(tmp_path / "t.csv", data.encoder).frame).equals(data.X)


@pytest.mark.parametrize("dates", [("5-Jan-24", "12-FEB-24"), ("March 5, 2024", "7 Oct 2024")])
def test_dates_with_named_months_are_unused(read, dates):
    assert list(read({"seen": repeat(*dates)}).X) == ["x"]


def test_new_rows_do_not_turn_thousands_into_decimals(read, tmp_path):
    encoder = read({"x": repeat("1.234,5", "950", "2.100")}).encoder
    (new := tmp_path / "new.tsv").write_text("id\tx\nA\t4.500\n")
    with pytest.raises(ValueError, match="--decimal"):
        read_new_rows(new, encoder)
    assert read_new_rows(new, encoder, Layout(decimal=",")).frame["x"].tolist() == [4500]
