"""Each way of saving a table gives the clean file's numbers, or a message that names the cause."""

import gzip
import re
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import Workbook
from openpyxl.worksheet.formula import ArrayFormula

from manyfit.files import Layout, read_table
from manyfit.files.options import LIMITS

HEADER = ["width", "mass", "kind"]
X = np.array([[1.5, 1200.25], [-2.25, 30.0], [0.5, 4.5], [3.0, 1500.0], [2.5, 7.75], [1.0, 9.0]])
Y = ["a", "b", "a", "b", "a", "b"]
ROWS = [[*row, label] for row, label in zip(X.tolist(), Y, strict=True)]
CLEAN = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(place, line) + "\n" for place, line in enumerate(text.splitlines()))


def read(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, "KIND", layout=Layout(**options))


def assert_clean(data):
    assert list(data.X.columns) == HEADER[:2]
    assert_array_equal(data.X, X)
    assert data.y.tolist() == Y


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and groups": EUROPEAN.replace("1200", "1.200").replace("1500,0", "1.500"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "quoted groups": CLEAN.replace("1200.25", '"1,200.25"').replace("1500.0", '"1,500"'),
    "spaced groups": CLEAN.replace("1200", "1\u202f200"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "accountant's minus": CLEAN.replace("-2.25", "(2.25)"),
    "currency": each_line(lambda place, line: "$" * bool(place) + line),
    "mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Trial 7, second year\n\n" + CLEAN,
    "padded title": "Trial 7,,\nExported,2024,\n,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("b\n", "b\n\n,,\n  \n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the body": each_line(lambda place, line: line + "," * bool(place)),
    "margin note": each_line(lambda place, line: line + (",check" if place == 2 else ",")),
    "dashes for units": CLEAN.replace("kind\n", "kind\n-,-,\n"),
    "footer": CLEAN + "Source: the lab\n",
    "repeated header": CLEAN.replace("0.5,", "width,mass,kind\n0.5,"),
    "pandas index": each_line(lambda place, line: f"{place - 1 if place else ''},{line}"),
    "R row names": each_line(lambda place, line: f'"{place}",' * bool(place) + line),
    "text identifiers": each_line(lambda place, line: f"{f'S{place}' if place else 'tag'},{line}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_table(tmp_path, form):
    assert_clean(read(tmp_path, FORMS[form]))


def test_gzip(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    assert_clean(read(tmp_path, packed, "table.CSV.GZ"))
    with pytest.raises(ValueError, match="cannot be unpacked"):
        read(tmp_path, packed[:-20], "table.csv.gz")


SETTLED = {
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    "cp1252": (("Größe\n" + CLEAN).encode("cp1252"), "line 1 is not", {"encoding": "cp1252"}),
    "units": (CLEAN.replace("kind\n", "kind\ncm,kg,text\n"), "--skip 2", {"skip": [2]}),
    "two headers": ("Size,Size,Answer\n" + CLEAN, "--header 2", {"header": 2}),
    "total": (CLEAN + "Total,2751.5,\n", "--skip 8", {"skip": [8]}),
    "long row": (CLEAN + "1,5,2,a\n", "line 8 has 4 cells", {"skip": [8]}),
    "short row": (CLEAN + "1,a\n", "line 8 has 2 cells", {"skip": [8]}),
    "two quotes": (CLEAN + '1,2,"a\n3,4,b"\n', "line 8 opens a quote", {"skip": [8, 9]}),
    "open quote": (CLEAN.replace("0.5,", '1,2,"a\n0.5,'), "line 4 opens a quote", {"skip": [4]}),
}


@pytest.mark.parametrize("form", SETTLED)
def test_doubt_names_the_option_that_settles_it(tmp_path, form):
    content, message, options = SETTLED[form]
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
    assert_clean(read(tmp_path, content, **options))


def test_thousands_or_decimals_is_not_guessed(tmp_path):
    text = "mass;kind\n1.234;a\n999;b\n2.500;a\n"
    with pytest.raises(ValueError, match=r"'1\.234' on line 2 .* --decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",").X.mass.tolist() == [1234, 999, 2500]
    assert read(tmp_path, text, decimal=".").X.mass.tolist() == [1.234, 999, 2.5]


def test_percentages_and_units(tmp_path):
    data = read(tmp_path, "share,size,kind\n12%,1.5 cm,a\n7.5%,2 cm,b\n")
    assert_allclose(data.X, [[0.12, 1.5], [0.075, 2]])


def test_no_header(tmp_path):
    path = tmp_path / "bare.data"
    path.write_text(CLEAN.split("\n", 1)[1])
    with pytest.raises(ValueError, match="--header 0"):
        read_table(path)
    assert_array_equal(read_table(path, layout=Layout(header=0)).X, X)


def test_numbers_as_column_names(tmp_path):
    data = read(tmp_path, CLEAN.replace("width,mass", "400,402.5"))
    assert list(data.X.columns) == ["400", "402.5"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty"), ("a,b,kind\n", "no rows"), ("x,kind\n1,a\n2,a\n", "only one class")],
)
def test_nothing_to_learn_from(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("unit", ["bytes", "cells", "lines"])
@pytest.mark.parametrize("text", [CLEAN, FORMS["spaces"], FORMS["cr"]])
def test_size_limit_counts_the_unpacked_table(tmp_path, monkeypatch, unit, text):
    monkeypatch.setitem(LIMITS, unit, 2000)
    with pytest.raises(ValueError, match=f"limit of 2,000 {unit}"):
        read(tmp_path, gzip.compress((text * 300).encode()), "table.csv.gz")


def test_limits_on_columns_and_on_one_long_label(tmp_path, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes", 2000)
    with pytest.raises(ValueError, match="labels padded to the longest"):
        read(tmp_path, CLEAN + f"1,2,{'c' * 500}\n")
    monkeypatch.setitem(LIMITS, "columns", 2)
    with pytest.raises(ValueError, match="limit of 2 columns"):
        read(tmp_path, CLEAN)


@pytest.mark.parametrize("note", ["word " * 40_000, "a line, and\n" * 20_000, "a\nb, c, d, e"])
def test_a_long_text_is_not_an_open_quote(tmp_path, note):
    assert_clean(read(tmp_path, each_line(lambda i, row: f'{row},"{note * (i == 3)}{i}th"')))


@pytest.mark.parametrize("name", ["table.arff", "table.txt"])
def test_arff_is_refused_by_name(tmp_path, name):
    head = "% Plants\n\n@RELATION plants\n@attribute width numeric\n@attribute kind {a,b}\n@data\n"
    with pytest.raises(ValueError, match="ARFF files are not read"):
        read(tmp_path, head + "1,a\n2,b\n", name)


def workbook(tmp_path, merged=(), **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def test_workbook_with_a_title_a_margin_and_a_sheet_of_notes(tmp_path):
    table = [["Trial 7"], [], *([None, None, *row] for row in [HEADER, *ROWS])]
    assert_clean(read_table(workbook(tmp_path, notes=[["Read me"]], data=table)))


def test_workbook_with_two_tables(tmp_path):
    path = workbook(tmp_path, old=[HEADER, *ROWS[:4]], new=[HEADER, *ROWS])
    with pytest.raises(ValueError, match="--sheet"):
        read_table(path)
    assert_clean(read_table(path, layout=Layout(sheet="NEW")))


def test_uncalculated_formula_is_not_taken_for_a_missing_cell(tmp_path):
    with pytest.raises(ValueError, match="cell B8 holds a formula"):
        read_table(workbook(tmp_path, data=[HEADER, *ROWS, [1, "=B2*2", "a"]]))


def edited(path, *changes):
    """The workbook with these patterns replaced in its XML, as another program would save it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            archive.writestr(name, text)
    return path


FORMULAS = [HEADER, *([width, f"={mass}", kind] for width, mass, kind in ROWS)]
NO_VALUE = r"</f><v ?(/>|></v>)"


def test_formulas_saved_as_zero_are_not_a_constant(tmp_path):
    path = edited(workbook(tmp_path, data=FORMULAS), (NO_VALUE, "</f><v>0</v>"))
    with pytest.raises(ValueError, match="cell B2 holds a formula that was never calculated"):
        read_table(path)
    calculated = edited(path, ('fullCalcOnLoad="1"', ""))
    assert read_table(calculated).audit.columns[1].remark == "constant"


def test_calculated_formulas_are_read_whatever_another_sheet_holds(tmp_path):
    path = workbook(tmp_path, data=FORMULAS, totals=[["=SUM(data!B:B)"]])
    assert_clean(read_table(edited(path, (r"<f>([\d.]+)" + NO_VALUE, r"<f>\1</f><v>\1</v>"))))


def test_array_formula(tmp_path):
    first = [1.5, ArrayFormula("B2:B7", "=A2:A7*2"), "a"]
    path = workbook(tmp_path, data=[HEADER, first, *ROWS[1:]])
    with pytest.raises(ValueError, match="cell B2 holds a formula"):
        read_table(path)
    assert_clean(read_table(edited(path, (NO_VALUE, "</f><v>1200.25</v>"))))


def test_an_uncalculated_total_can_be_skipped(tmp_path):
    path = workbook(tmp_path, data=[HEADER, *ROWS, ["Total", "=SUM(B2:B7)"]])
    assert_clean(read_table(path, layout=Layout(skip=[8])))


def test_an_error_value_is_not_a_missing_cell(tmp_path):
    with pytest.raises(ValueError, match="line 8 has '#DIV/0!'"):
        read_table(workbook(tmp_path, data=[HEADER, *ROWS, [1, "#DIV/0!", "a"]]))


def test_strict_open_xml(tmp_path):
    usual = r"http://schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/"
    path = workbook(tmp_path, data=[HEADER, *ROWS])
    assert_clean(read_table(edited(path, (usual, r"http://purl.oclc.org/ooxml/\1/"))))


def test_merged_cells_hold_their_value_but_a_merged_title_is_no_header(tmp_path):
    body = [[f"P{i // 3}", i % 4 + 0.5, i % 5 + 0.5, "ab"[i // 6]] for i in range(12)]
    rows = [["Trial 7"], ["patient_id", "Sizes", None, "kind"], [None, *HEADER[:2]], *body]
    subjects = [f"A{top}:A{top + 2}" for top in (4, 7, 10, 13)]
    merged = ["A1:D1", "A2:A3", "B2:C2", "D2:D3", *subjects, "D4:D9", "D10:D15", "B5:C6"]
    data = read_table(workbook(tmp_path, merged, data=rows), "kind", layout=Layout(header=3))
    assert data.groups.tolist() == [row[0] for row in body]
    assert data.y.tolist() == [row[3] for row in body]
    assert data.X[:4].to_numpy().tolist() == [[0.5, 0.5], [1.5, 1.5], [1.5, 1.5], [3.5, 3.5]]
    assert_clean(read_table(workbook(tmp_path, ["A1:C1"], data=[["Trial 7"], HEADER, *ROWS])))


def test_a_far_cell_is_refused_before_its_rectangle_is_allocated(tmp_path):
    path = workbook(tmp_path, data=[HEADER, *ROWS])
    with pytest.raises(ValueError, match=r"limit of .* cells"):
        read_table(edited(path, ('r="C7"', 'r="XFD1048576"')))


def test_shared_text_counts_toward_the_limit_in_every_cell(tmp_path, monkeypatch):
    path = workbook(tmp_path, data=[[*HEADER, "note"], *([*row, "word"] for row in ROWS * 20)])
    edited(path, ('t="inlineStr"><is><t>word</t></is>', 't="s"><v>0</v>'))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'long ' * 2000}</t></si></sst>")
    assert read_table(path, "kind").audit.columns[3].remark == "constant"
    monkeypatch.setitem(LIMITS, "bytes", 1_000_000)
    with pytest.raises(ValueError, match="limit of 1,000,000 bytes"):
        read_table(path, "kind")


def test_text_named_as_a_workbook(tmp_path):
    with pytest.raises(ValueError, match=r"not an \.xlsx workbook"):
        read(tmp_path, CLEAN, "table.xlsx")
