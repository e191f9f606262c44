"""Ambiguous tables, and irregular tables that have only one interpretation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxgraph.files import read_table, read_tensor

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(5000, 3000, (20, 4)).round(1), columns=list("abcd"))
COUNTS = pd.DataFrame(RNG.integers(100, 3000, (20, 3)), columns=list("abc"))
NAMES = [f"s{i}" for i in range(20)]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.csv", **options)

    return read


def format_with_separators(frame, group, decimal, sep):
    translation = str.maketrans(",.", group + decimal)
    return frame.map(lambda x: f"{x:,}".translate(translation)).to_csv(index=False, sep=sep)


@pytest.mark.parametrize("separators", [",.,", ",.\t", ".,;", "\u00a0,;", " ,;", "'.;"])
def test_thousands(read, separators):
    assert read(format_with_separators(FRAME, *separators)).equals(FRAME)


@pytest.mark.parametrize(("group", "decimal", "sep"), [".,;", ".,\t", ",.,", ",.;"])
def test_thousands_separators_in_integers_are_ambiguous(read, group, decimal, sep):
    text = format_with_separators(COUNTS, group, decimal, sep)
    with pytest.raises(ValueError, match=r"thousands.* decimal='\.' or decimal=','"):
        read(text)
    assert_array_equal(read(text, decimal=decimal), COUNTS)


@pytest.mark.parametrize("sep", ",\t ")
def test_three_decimals_are_not_read_as_thousands(read, sep):
    frame = (COUNTS + 1000) / 1000
    assert_allclose(read(frame.to_csv(index=False, sep=sep, float_format="%.3f")), frame)


def test_workbook_numbers_keep_their_decimal_point(tmp_path):
    pd.DataFrame({"a": [1.234, 2.345], "b": ["0,5", "0,25"]}).to_excel(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="not a plain number"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("labels", "level"),
    [
        (400.5 + np.arange(4), 0),
        (400.5 + np.arange(4), 402),
        ([400.5, 532.1, 450.2], 0),
        (np.geomspace(400.5, 403, 9).round(2), 402),
        (np.arange(1.5, -2, -0.5), 0),
    ],
)
def test_a_header_of_wavelengths(read, labels, level):
    frame = pd.DataFrame(RNG.normal(level, 1, (20, len(labels))), columns=list(map(str, labels)))
    with pytest.raises(ValueError, match="header=True or header=False"):
        read(frame.to_csv(index=False))
    assert read(frame.to_csv(index=False), header=True).equals(frame)


@pytest.mark.parametrize("digits", [0, 1, 9])
@pytest.mark.parametrize("label", [None, "", "SD", "Summe"])
@pytest.mark.parametrize("kinds", [["sum"], ["std"], ["mean", "std"]])
def test_summary_rows(read, kinds, label, digits):
    with_summary = pd.concat([FRAME.set_axis(NAMES), FRAME.agg(kinds).round(digits)])
    text = with_summary.set_axis(NAMES + [label] * len(kinds)).to_csv(index=label is not None)
    with pytest.raises(ValueError, match=f"line 22: .* footer={len(kinds)}"):
        read(text)
    assert read(text, footer=len(kinds)).equals(FRAME)
    assert len(read(text, footer=0)) == 20 + len(kinds)


def test_row_labelled_sd_is_not_a_summary(read):
    assert read(FRAME.set_axis([*NAMES[1:], "SD"]).to_csv()).equals(FRAME)


def test_ordinary_tables_are_not_ambiguous(read):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        shape = rng.integers(10, 60), rng.integers(3, 9)
        values = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
        frame = pd.DataFrame(values.round(seed % 4)).add_prefix("x")
        assert_array_equal(read(frame.to_csv(index=False, header=seed % 8 < 5)), frame)


@pytest.mark.parametrize("units", ["kg,cm,s,m", "[%],,-,1/s", "(mg/L),(°C),,"])
def test_a_row_of_units_and_a_footnote(read, units):
    head, _, body = FRAME.to_csv(index=False).partition("\n")
    frame = read(f"{head}\n{units}\n{body}\nSource: our own\n")
    assert frame.equals(FRAME)
    assert frame.attrs["skipped"] == [2, 24]


@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize(
    "cells",
    [[""] * 20, ["NA"] * 20, ["3M", *NAMES[1:]], ["17", *NAMES[1:]], ["", "2nd try", "ok", ""] * 5],
)
def test_text_columns(read, position, cells):
    frame = FRAME.copy()
    frame.insert(position, "note", [*cells[:-1], "ok" if "ok" in cells else cells[-1]])
    table = read(frame.to_csv(index=False))
    assert table.equals(FRAME)
    assert table.attrs["ignored"] == ["note"]


@pytest.mark.parametrize("form", ["{}a", "{}_ctrl", "{:03}B7"])
def test_row_labels_that_start_with_a_digit(read, form):
    labelled = FRAME.set_axis(list(map(form.format, range(20))))
    assert read(labelled.to_csv(index_label="well")).equals(FRAME)


@pytest.mark.parametrize("cells", [["<LOD", "<LOD", "<LOD", "0.5"] * 5, ["12kg", "15kg"] * 10])
def test_variable_with_invalid_cells_is_not_ignored_as_text(read, cells):
    with pytest.raises(ValueError, match=r"line 2, column 'e'.* not a plain number"):
        read(FRAME.assign(e=cells).to_csv(index=False))


@pytest.mark.parametrize("marker", ["", "NA", "NaN", "."])
def test_missing_cells(read, marker):
    incomplete = FRAME.mask(np.random.default_rng(1).random(FRAME.shape) < 0.3)
    incomplete.iloc[0, 0] = incomplete.iloc[0, 3] = np.nan
    text = incomplete.set_axis(NAMES).to_csv(na_rep=marker)
    assert read(text, finite=False).equals(incomplete)
    with pytest.raises(ValueError, match=r"line 2, column 'a'.* finite=False"):
        read(text)


@pytest.mark.parametrize("index", [pd.RangeIndex(20), pd.Index(NAMES, name="subject")], ids=repr)
def test_header_levels_are_joined(read, index):
    levels = [[1, 1, 1, 2], [1, 1, 2, 1], ["lh", "rh", "lh", "lh"]]
    columns = pd.MultiIndex.from_arrays(levels, names=["network", "node", "hemi"])
    actual = read(pd.DataFrame(FRAME.to_numpy(), index, columns).to_csv())
    assert list(actual) == ["1 1 lh", "1 1 rh", "1 2 lh", "2 1 lh"]
    assert_array_equal(actual, FRAME)


def test_counts_under_a_repeated_label_are_not_header_levels(read):
    with pytest.raises(ValueError, match="'a' appears more than once"):
        read(COUNTS.set_axis(NAMES).set_axis(list("aab"), axis=1).to_csv())


def test_row_of_dashes_for_units_is_skipped(read):
    header, body = FRAME.to_csv(index=False).split("\n", 1)
    actual = read(f"{header}\n-,-,-,-\n{body}")
    assert actual.equals(FRAME) and actual.attrs["skipped"] == [2]


def test_decomposed_accent_is_the_same_label(tmp_path):
    rows = ["sample,gene,level", "1,caf\u00e9,0.5", "1,b,1.5", "2,cafe\u0301,2.5", "2,b,3.5"]
    (tmp_path / "long.csv").write_text("\n".join(rows), encoding="utf-8")
    assert_array_equal(read_tensor(tmp_path / "long.csv"), [[0.5, 1.5], [2.5, 3.5]])
