"""A column that could flatter a model groups the rows, is left out, or raises a question."""

import numpy as np
import pandas as pd
import pytest

from manyfit.files import read_table
from support import shared_path

N = 240
ROWS = np.arange(N)
RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(N, 4)).round(3), columns=list("abcd"))
SICK = RNG.permutation(N) % 2
TABLE = NOISE.assign(label=np.array(["no", "yes"])[SICK])


@pytest.fixture
def read(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return read_table(tmp_path / "t.csv", **options)

    return read


def visits(subjects, *, alike=True, one_class=True):
    """A table of noise with several rows for each subject, and each row's subject."""
    rng = np.random.default_rng(subjects)
    who = rng.permutation(np.r_[np.arange(subjects), rng.integers(subjects, size=N - subjects)])
    frame = NOISE.iloc[who].reset_index(drop=True) + 0.2 * NOISE if alike else NOISE
    return frame.assign(label=np.array(["no", "yes"])[who % 2 if one_class else SICK]), who


def same_groups(found, expected):
    return np.array_equal(pd.factorize(found)[0], pd.factorize(expected)[0])


@pytest.mark.parametrize("subjects", [3, 8, 60, 220, N - 1])
@pytest.mark.parametrize("form", ["P{}", "{}"])
def test_an_identifier_groups_however_few_its_values_or_repeats(read, subjects, form):
    data = read(TABLE.assign(patient_id=[form.format(row % subjects) for row in ROWS]))
    assert same_groups(data.groups, ROWS % subjects)
    assert list(data.X) == list("abcd")


@pytest.mark.parametrize("form", ["P{}", "{:08x}f", "{}", "{:06}"])
def test_serial_codes_that_seldom_repeat_group_under_any_name(read, form):
    data = read(TABLE.assign(v=[form.format(row % 220) for row in ROWS]))
    assert same_groups(data.groups, ROWS % 220)


SPELLED = {
    "serial": "P{}".format,
    "numbered": str,
    "scattered": lambda who: str(who * 7919 % 10007),
    "named": lambda who: "Ann " + "".join(chr(97 + int(digit)) for digit in str(who)),
}


@pytest.mark.parametrize("spelled", SPELLED)
@pytest.mark.parametrize("subjects", [8, 40, 110])
@pytest.mark.parametrize(("alike", "one_class"), [(True, True), (True, False), (False, True)])
def test_subjects_are_known_by_their_rows(read, spelled, subjects, alike, one_class):
    frame, who = visits(subjects, alike=alike, one_class=one_class)
    frame = frame.assign(v=list(map(SPELLED[spelled], who)))
    if subjects > 100 and spelled in ("serial", "named"):  # It could not be a feature anyway.
        assert same_groups(read(frame).groups, who)
        return
    with pytest.raises(ValueError, match=r"'v' may identify subjects.* --groups .* --ignore"):
        read(frame)
    assert same_groups(read(frame, groups="v").groups, who)
    assert read(frame, categorical=["v"]).X.shape[1] == 4 + subjects


def test_subjects_numbered_class_by_class(read):
    with pytest.raises(ValueError, match="'v' may identify subjects"):
        read(NOISE.assign(v=ROWS // 6, label=ROWS // 120))


def test_a_subjects_own_measurements_raise_no_question_once_it_is_known(read):
    frame, who = visits(8)
    assert "age" in read(frame.assign(patient_id=who, age=20 + 7 * who)).X


def test_copied_rows_do_not_make_a_measurement_a_subject(read):
    frame = TABLE.assign(cholesterol=RNG.integers(120, 400, N))
    data = read(pd.concat([frame] * 3))
    assert "cholesterol" in data.X
    assert data.groups is None


def test_nested_identifiers_agree_and_others_compete(read):
    frame = TABLE.assign(visit_id=ROWS // 2, patient_id=ROWS // 6)
    assert same_groups(read(frame).groups, ROWS // 6)
    for rival in ROWS % 12, ROWS // 60:
        with pytest.raises(ValueError, match=r"both 'other_id' and .* --groups"):
            read(frame.assign(other_id=rival))
    assert same_groups(read(frame.assign(other_id=rival), groups="patient_id").groups, ROWS // 6)


def test_an_identifier_shared_by_a_large_part_of_the_rows(read):
    frame = TABLE.assign(job_id=np.where(ROWS % 3, ROWS % 19, 99))
    with pytest.raises(ValueError, match=r"'job_id' .* 80 of the 240 rows share '99'"):
        read(frame)
    assert read(frame, categorical=["job_id"]).groups is None


def test_rows_whose_identifier_is_not_given_are_not_one_group(read):
    data = read(TABLE.assign(patient_id=["n/a" if row % 2 else f"P{row // 4}" for row in ROWS]))
    assert len(set(data.groups)) == N // 2 + N // 4


COPIES = {
    "exact": SICK,
    "with a gap": np.where(ROWS == 3, np.nan, SICK),
    "with slips": SICK ^ (ROWS < 4),
    "fractions": SICK + 0.5,
    "words": np.where(ROWS < 9, "unknown", np.array(["alive", "dead"])[SICK]),
    "ticked": np.array(["", "x"])[SICK],
    "finer": 3 * SICK + ROWS % 3,
    "finer words": np.array(["fit", "fair", "flu", "gout"])[2 * SICK + ROWS % 2],
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_code_for_the_answer(read, copy):
    frame = TABLE.assign(outcome=COPIES[copy])
    with pytest.raises(ValueError, match=r"'outcome' may .*give away the answer.* --ignore"):
        read(frame)
    assert list(read(frame, ignore=["outcome"]).X) == list("abcd")
    assert read(frame, categorical=["outcome"]).X.shape[1] > 4


def test_a_code_for_one_of_three_classes(read):
    with pytest.raises(ValueError, match="'first' may give away the answer"):
        read(NOISE.assign(label=ROWS % 3, first=(ROWS % 3 == 0) * 1))


@pytest.mark.parametrize("days", [45_000, 45_000.25, 1.7e9])
def test_numbers_that_could_be_dates_raise_a_question_only_if_they_matter(read, days):
    spread = RNG.integers(0, 150, N)
    assert "seen" in read(TABLE.assign(seen=days + spread)).X
    with pytest.raises(ValueError, match="'seen' may hold dates"):
        read(TABLE.assign(seen=days + spread + 100 * SICK))


MEASUREMENTS = {
    "parts the classes": (100 + 80 * SICK + 10 * RNG.normal(size=N)).round(),
    "a strong test": SICK ^ (ROWS % 10 == 0),
    "a score": RNG.binomial(10, 0.3 + 0.4 * SICK),
    "follows the other columns": (5 * NOISE.sum(axis=1)).round(),
    "mostly zero": SICK * (ROWS % 2) * RNG.integers(1, 500, N),
    "a category with an effect": np.array(list("uvwxyz"))[RNG.integers(4, size=N) + 2 * SICK],
    "serial categories": [f"S{store}" for store in RNG.integers(20, size=N)],
}


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_real_predictors_are_kept_unasked(read, kind):
    data = read(TABLE.assign(v=MEASUREMENTS[kind]))
    assert data.audit.columns[-1].is_feature
    assert data.groups is None


def test_chance_raises_no_question_in_a_wide_table(read):
    genotypes = pd.DataFrame(RNG.integers(3, size=(16, 1500))).add_prefix("snp")
    assert read(genotypes.assign(label=ROWS[:16] % 2)).X.shape == (16, 1500)


def test_the_shared_tables_raise_no_question():
    paths = sorted(shared_path("data/credit.csv").parent.glob("*.csv*"))
    found = {path.name: read_table(path).audit.named("identifier", "groups") for path in paths}
    assert found == {path.name: [] for path in paths}
