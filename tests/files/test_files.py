import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cvxgraph.files import (
    atomic,
    cells,
    check_writable,
    read_array,
    read_groups,
    read_table,
    write_table,
)

DATA = Path(__file__).parents[2] / "tutorials" / "data"
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=["a", "b", "c"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADERLESS = CLEAN.partition("\n")[2]
GAPS = np.array([0, 1, 2, 5, 6, 7, 8, 9, 12])


@pytest.fixture
def write_file(tmp_path):
    def save(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


def format_with_column(name, values, position=0):
    frame = FRAME.copy()
    frame.insert(position, name, values)
    return frame.to_csv(index=False)


SAME_TABLE = {
    "semicolons": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(sep="\t"),
    "aligned": CLEAN.replace(",", "   "),
    "savetxt header": "# " + CLEAN.replace(",", " "),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": "Returns; daily\nExported,2020\n\n" + CLEAN,
    "wide title": "Returns,daily,in,percent\n" + CLEAN,
    "padded title": "Returns,,\n,,\n" + CLEAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,,\n"),
    "pandas index": FRAME.to_csv(),
    "shuffled pandas index": FRAME.set_axis(GAPS[::-1] * 7 % 13).to_csv(),
    "R write.table": FRAME.set_axis(GAPS + 1).to_csv(sep=" ", index_label=False),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_saved_forms_give_the_clean_table(write_file, form):
    pd.testing.assert_frame_equal(read_table(write_file(SAME_TABLE[form])), FRAME, check_exact=True)


@pytest.mark.parametrize("position", [0, 3])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", GAPS * 7 % 13),
        ("index", GAPS * 7 % 13),
        ("Unnamed: 0", GAPS),
        ("X", range(1, 10)),
        ("when", 20200131 - GAPS),
        ("when", 1990 + GAPS),
        ("time", GAPS / 10),
        ("when", pd.date_range("2020-01-01", periods=9)),
        ("when", [f"{day + 1}.01.2020" for day in GAPS]),
        ("who", list("rstuvwxyz")),
    ],
)
def test_row_numbers_dates_and_labels_are_ignored(write_file, name, values, position):
    frame = read_table(write_file(format_with_column(name, values, position)))
    assert frame.equals(FRAME)
    assert frame.attrs["ignored"] == [name]


@pytest.mark.parametrize("name", ["ID", "T", "index", "time"])
def test_a_variable_with_an_identifiers_name_is_kept(write_file, name):
    assert list(read_table(write_file(format_with_column(name, FRAME.a * 2)))) == [name, *FRAME]


@pytest.mark.parametrize(
    "text",
    [
        HEADERLESS,
        "0,1,2\n" + HEADERLESS,
        FRAME.to_csv(header=False),
        FRAME.set_axis(range(3), axis=1).to_csv(),
    ],
)
def test_tables_without_names(write_file, text):
    np.testing.assert_array_equal(read_table(write_file(text)), FRAME)


@pytest.mark.parametrize(
    "labels", [["NA", "TRUE", "007"], ["nan", "1e5x", "é"], ["1", "2", "x"], ["(1)", "(2)", "(3)"]]
)
def test_labels_are_preserved_verbatim(write_file, labels):
    assert list(read_table(write_file(",".join(labels) + "\n" + HEADERLESS))) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1.5,2\n\nx,3\n4,1\n", "line 4, column 'a': 'x' is not a plain number"),
        ("a,b\n1.5,2\n2,\n4,1\n", "line 3, column 'b': the value is missing"),
        ("a,b\n1.5,NA\n2,3\n", "line 2, column 'b': 'NA' is missing"),
        ("1.5,NA,2\n" + HEADERLESS, "line 1, column 'column 2': 'NA' is missing"),
        ("1.5,x,2.5\n" + HEADERLESS, "line 1 .* labels or a sample"),
        (",0.5\n0.5,2\n", "line 1, column 'column 1': the value is missing"),
        ("x,0.5\n0.5,2\n", "line 1, column 'column 1': 'x'"),
        ("1.5,,2\n0.5,,1\n", "line 1, column 'column 2': the value is missing"),
        ("7203,6758,9984\n" + HEADERLESS, "header=True"),
        ("a,b\n(0.5),(2.5)\n6.5,1\n", r"line 2, column 'a': '\(0.5\)' is in parentheses"),
        ("a,b\n5%,2\n6%,1\n", "'5%' is not a plain number"),
        ("a,b\n5 USD,2\n6 USD,1\n", "'5 USD' is not a plain number"),
        ("a,b\n1_0,2\n6,1\n", "'1_0' is not a plain number"),
        ("a;b\n0,5;1.23\n1,5;2\n", "'1.23' is not a plain number"),
        ('a,b\n"1,234",2\n5,1\n', "line 2: .* thousands"),
        ('a,b,c\n1,2,"x\n5,1,y\n', "line 2: .* quotes"),
        ("a,b,a\n" + HEADERLESS, "'a' appears more than once"),
        ("a,,c\n" + HEADERLESS, "column 2 has values but no label"),
        ("a,b\n" + HEADERLESS, "one cell short"),
        (CLEAN + "1,2,3,4\n", "line 11 has 4 cells"),
        (FRAME.to_csv() + "Total,1,2,3\n", "line 11: 'Total'"),
        (format_with_column("k", GAPS), "may number the rows"),
        ("a,b\n", "no data"),
        ("\n,,\n", "empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_errors_name_the_cause(write_file, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_table(write_file(text))


def test_options_resolve_ambiguity(write_file):
    assert list(read_table(write_file("7,5,9\n" + HEADERLESS), header=True)) == ["7", "5", "9"]
    assert read_table(write_file("7,5,9\n" + HEADERLESS), header=False).shape == (10, 3)
    path = write_file(format_with_column("k", GAPS))
    assert read_table(path, ignore=["k"]).equals(FRAME)
    assert read_table(path, keep=["k"]).k.tolist() == GAPS.tolist()
    assert read_table(write_file("a;b\n1,234;2\n5;1\n"), decimal=",").a[0] == 1.234


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize("labels", [["id", "=1+1", "007"], ["3", "1", "2"], ["'-a", "NA", 'x,"y']])
def test_labelled_matrices_round_trip_exactly(tmp_path, suffix, labels):
    matrix = pd.DataFrame(np.cov(FRAME.T), index=labels, columns=labels)
    write_table(matrix, tmp_path / f"S{suffix}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"S{suffix}"), matrix, check_exact=True)


def test_matrix_rows_follow_their_labels(write_file):
    assert read_table(write_file("a b\nb 3 4\na 1 2\n")).to_numpy().tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "matrix",
    [np.eye(3), [[1, 2, 3], [2, 5, 7], [3, 7, 11]], np.full((2, 2), np.nan), [[np.inf, 1], [0, 2]]],
)
def test_unlabelled_matrices(tmp_path, matrix):
    np.savetxt(tmp_path / "solution.txt", matrix, fmt="%g")
    np.testing.assert_array_equal(read_table(tmp_path / "solution.txt", finite=False), matrix)


def test_real_data_matches_other_readers():
    returns, sectors = DATA / "sp500_returns.csv", DATA / "sp500_sectors.csv"
    np.testing.assert_array_equal(
        read_table(returns), np.loadtxt(returns, delimiter=",", skiprows=1)
    )
    assert read_groups(sectors) == dict(pd.read_csv(sectors, keep_default_na=False).to_numpy())


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    dated = FRAME.round(5).set_axis(pd.date_range("2020-01-01", periods=9))
    dated.to_excel(path, startrow=2, startcol=1)
    assert read_table(path).equals(FRAME.round(5))
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.to_excel(book, sheet_name="more")
    with pytest.raises(ValueError, match="several sheets"):
        read_table(path)


def test_size_limit_covers_unpacked_workbooks(tmp_path, write_file, monkeypatch):
    FRAME.to_excel(tmp_path / "book.xlsx")
    monkeypatch.setattr(cells, "MAX_TABLE_BYTES", (tmp_path / "book.xlsx").stat().st_size)
    for path in (tmp_path / "book.xlsx", write_file(CLEAN * 100)):
        with pytest.raises(ValueError, match="past the limit"):
            read_table(path)


def test_arrays(tmp_path, write_file):
    path = tmp_path / "x.npy"
    np.save(path, np.arange(24).reshape(2, 3, 4))
    np.testing.assert_array_equal(read_array(path), np.arange(24).reshape(2, 3, 4))
    assert read_array(write_file(CLEAN)).equals(FRAME)
    for array, message in [([{}], "numbers"), ([1j], "complex"), ([0, np.nan], r"entry \[1\]")]:
        np.save(path, array)
        with pytest.raises(ValueError, match=message):
            read_array(path)
    with pytest.raises(ValueError, match="No such file"):
        read_array(tmp_path / "absent.npy")


@pytest.mark.parametrize(
    "text",
    [
        "NA,x\n007,y\n",
        "Sectors\n\nticker;sector\nNA;x\n007;y\n",
        ",ticker,sector\n0,NA,x\n1,007,y\n",
        '"ticker" "sector"\n"1" "NA" "x"\n"2" "007" "y"\n',
        "group,label,remark\nx,NA,new\ny,007,\n",
    ],
)
def test_groups(write_file, text):
    assert read_groups(write_file(text)) == {"NA": "x", "007": "y"}


@pytest.mark.parametrize(("text", "message"), [("a,x\na,y\n", "'a'"), ("a,x\nb,\n", "line 2")])
def test_bad_groups(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_groups(write_file(text))


def test_written_labels_are_never_formulas(tmp_path):
    edges = pd.DataFrame({"=node": ["=1+1", "@x", "-a", "A-1"], "weight": [-0.5, 1, 2, 3]})
    write_table(edges, tmp_path / "e.csv")
    lines = (tmp_path / "e.csv").read_text().splitlines()
    assert lines == ["'=node,weight", "'=1+1,-0.5", "'@x,1.0", "'-a,2.0", "A-1,3.0"]
    write_table(edges, tmp_path / "e.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "e.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2]] == [("=1+1", "s"), (-0.5, "n")]


def test_interrupted_write_leaves_the_old_file(write_file):
    path = write_file("old")
    with pytest.raises(KeyboardInterrupt), atomic(path, overwrite=True) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


def test_replacing_requires_overwrite(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(ValueError, match="already exists"), atomic(path) as temporary_path:
        temporary_path.write_text("ours")
        path.write_text("appeared meanwhile")
    assert path.read_text() == "appeared meanwhile"
    with atomic(path, overwrite=True) as temporary_path:
        temporary_path.write_text("ours")
    assert path.read_text() == "ours"


def test_new_files_have_ordinary_permissions(tmp_path, write_file):
    write_table(FRAME, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").stat().st_mode == write_file("").stat().st_mode


def test_check_writable_rejects_invalid_paths(tmp_path):
    for path, message in [
        (tmp_path, "is a directory"),
        (tmp_path / "no" / "x.csv", "no directory"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_writable(path, True)
