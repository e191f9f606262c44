import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.io import savemat

import cvxgraph as cg
from cvxgraph.cli import main
from cvxgraph.files import arrays, read_array, read_tensor

X = np.random.default_rng(0).normal(size=(5, 2, 3))
GENES, HOURS = ["TP53", "NA"], ["2", "8", "24"]
KEYS = pd.MultiIndex.from_product([list("vwxyz"), GENES, HOURS], names=["subject", "gene", "hour"])
LONG = pd.DataFrame({"level": X.ravel()}, KEYS).reset_index()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("table", "saving", "options"),
    [
        (LONG, {"index": False}, {}),
        (LONG, {"sep": ";", "decimal": ","}, {}),
        (LONG, {"sep": " ", "index_label": False}, {}),
        (LONG.sort_values("hour", kind="stable"), {}, {}),
        (
            LONG.rename(columns={"subject": "Sample", "level": "value"}).iloc[:, [1, 3, 2, 0]],
            {},
            {},
        ),
        (LONG.iloc[:, [3, 0, 1, 2]], {}, {"value": "level"}),
        (LONG.iloc[:, [3, 1, 2, 0]], {}, {}),
        (LONG.assign(unit="mg"), {}, {"ignore": ["unit"]}),
        (LONG.assign(age=LONG.subject.map(ord)), {}, {"value": "level", "modes": ["gene", "hour"]}),
    ],
)
def test_long_tables(table, saving, options):
    table.to_csv("t.csv", **saving)
    tensor = read_tensor("t.csv", **options)
    assert_array_equal(tensor, X)
    assert (tensor.labels, tensor.modes) == ([GENES, HOURS], ["gene", "hour"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LONG.drop(7), "1 of 30. The first is subject 'w', gene 'TP53', hour '8'.* finite=False"),
        (LONG.iloc[[*range(30), 7]], "subject 'w', gene 'TP53', hour '8', in lines 9, 32"),
        (LONG.assign(gene=LONG.gene.mask(LONG.index == 3)), "'gene' has no label in line 5"),
        (LONG.assign(unit="mg").iloc[:, [0, 1, 2, 4, 3]], "'unit' is not a mode"),
        (LONG.assign(level=["x", *X.ravel()[1:]]), "line 2, column 'level': 'x'"),
        (LONG.iloc[:, [3, 0, 1, 2]], "name its columns with modes= and value="),
        (LONG.iloc[:, 2:], "a column for the sample"),
        (pd.DataFrame(X.reshape(5, 6)).add_prefix("x"), "a row for each cell"),
    ],
)
def test_bad_long_tables(table, message):
    table.to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=f"t.csv: .*{message}"):
        read_tensor("t.csv")


@pytest.mark.parametrize(
    "names", [("gene", "hour", "mouse"), ("subject", "hour", "trial")], ids=["none", "two"]
)
def test_the_sample_column_is_required_unless_one_name_identifies_it(names, capsys):
    table = LONG[["gene", "hour", "subject", "level"]].set_axis([*names, "level"], axis=1)
    table.to_csv("t.csv", index=False)
    array = table.set_index(list(names)).level.to_xarray()
    array = array.sel({names[0]: GENES, "hour": HOURS})
    for read, source in [
        (cg.LabelledTensor.from_long, table),
        (read_tensor, "t.csv"),
        (cg.LabelledTensor.of, array),
    ]:
        with pytest.raises(ValueError, match=r"do not identify the samples.*sample="):
            read(source)
        assert_array_equal(read(source, sample=names[2]), X)
    assert_array_equal(read_tensor("t.csv", modes=names[:2]), X)
    assert main(["tlasso", "t.csv", "--lam", "0.1"]) == 2
    assert "name its column of samples with --sample" in capsys.readouterr().err
    assert main(["tlasso", "t.csv", "--lam", "0.1", "--sample", names[2]]) == 0
    assert "5 samples of 2 x 3" in capsys.readouterr().out


def test_explicit_mode_that_depends_on_another_column_is_rejected():
    LONG.assign(unit="mg").to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="'unit' is fixed by column 'subject'"):
        read_tensor("t.csv", modes=["gene", "hour", "unit"])


def format_accounting(value):
    return f"({-value:.2f})" if value < 0 else f"{value:.2f}"


each_mode_type = pytest.mark.parametrize(
    "table", [LONG, LONG.assign(hour="hour " + LONG.hour)], ids=["numeric", "text"]
)


@each_mode_type
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 1, 2, 0]], ids=["last", "first"])
@pytest.mark.parametrize("negative_count", [1, 20, 30])
def test_parenthesized_values_are_reported(table, order, negative_count):
    values = (0.13 + np.arange(30)) * np.where(np.arange(30) < negative_count, -1, 1)
    table.assign(level=list(map(format_accounting, values))).iloc[:, order].to_csv(
        "t.csv", index=False
    )
    message = r"line 2, column 'level': '\(0.13\)' is in parentheses; .* minus sign$"
    with pytest.raises(ValueError, match=message):
        read_tensor("t.csv")
    with pytest.raises(ValueError, match="not numbers: 'level'"):
        cg.LabelledTensor.from_long(pd.read_csv("t.csv", keep_default_na=False))


def test_values_with_a_unit_are_reported():
    LONG.assign(level=LONG.level.map("{:.3f}%".format)).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"line 2, column 'level': .*%' is not a plain number"):
        read_tensor("t.csv")


REMARKS = {
    "sparse": ["", "", "check", *[""] * 27],
    "missing markers": ["", "", "", "NA", "ok"] * 6,
    "two levels": ["ok", "ok", "ok", "ok", "repeated"] * 6,
    "unique": [f"note {i}" for i in range(30)],
}


@each_mode_type
@pytest.mark.parametrize("position", [1, 4])
@pytest.mark.parametrize("kind", REMARKS)
def test_text_column_is_reported_with_a_working_fix(table, position, kind):
    table = table.copy()
    table.insert(position, "Remarks", REMARKS[kind])
    table.to_csv("t.csv", index=False)
    message = r"'Remarks' is not a mode.* modes=\['gene', 'hour'\]"
    for read, source in (read_tensor, "t.csv"), (cg.LabelledTensor.from_long, table):
        for finite in True, False:
            with pytest.raises(ValueError, match=message):
                read(source, finite=finite)
        assert_array_equal(read(source, modes=["gene", "hour"]), X)
    assert_array_equal(read_tensor("t.csv", ignore=["Remarks"]), X)


@each_mode_type
def test_empty_last_column_is_ignored(table):
    table.assign(gene="gene " + table.gene, Remarks="").to_csv("t.csv", index=False)
    assert_array_equal(read_tensor("t.csv"), X)


def test_command_prints_the_flags_that_omit_a_text_column(capsys):
    LONG.assign(Remarks=REMARKS["sparse"]).to_csv("t.csv", index=False)
    command, flags = "tlasso t.csv --lam 0.1", "--modes gene --modes hour"
    assert main(command.split()) == 2
    assert flags in capsys.readouterr().err
    assert main(f"{command} {flags}".split()) == 0


def test_tables_and_unnamed_dimensions_have_samples_on_the_first_axis():
    assert_array_equal(cg.LabelledTensor.of(xr.DataArray(X)), X)
    assert_array_equal(cg.LabelledTensor.of(xr.DataArray(X[:, 0], dims=["day", "stock"])), X[:, 0])


def test_absent_cells_can_be_nan():
    LONG.drop(7).to_csv("t.csv")
    assert_array_equal(read_tensor("t.csv", finite=False), np.where(X.flat[7] == X, np.nan, X))


def test_npz():
    np.savez("t.npz", X=X, genes=GENES, hours=[2, 8, 24], notes=np.array([{}]), rate=2.0)
    assert_array_equal(read_array("t.npz"), X)
    assert read_tensor("t.npz").labels == [GENES, [0, 1, 2]]
    assert read_tensor("t.npz", modes=["-", "hours"]).labels == [[0, 1], [2, 8, 24]]
    np.savez("t.npz", raw=X + 1, clean=X)
    with pytest.raises(ValueError, match=r"'raw', 'clean'.* value='raw'"):
        read_tensor("t.npz")
    assert_array_equal(read_tensor("t.npz", value="clean"), X)


@pytest.mark.parametrize("genes", [GENES, np.array(GENES, object)])
@pytest.mark.parametrize("nest", [lambda fields: fields, lambda fields: {"study": fields}])
def test_mat(genes, nest):
    savemat("t.mat", nest({"X": np.moveaxis(X, 0, -1), "genes": genes, "n": 5}))
    with pytest.raises(ValueError, match="sample='first' or sample='last'"):
        read_tensor("t.mat")
    tensor = read_tensor("t.mat", sample="last")
    assert_array_equal(tensor, X)
    assert tensor.labels[0] == GENES


def test_a_cell_array_holds_one_matrix_for_each_sample():
    cells = np.empty(5, object)
    cells[:] = list(X)
    savemat("t.mat", {"trials": cells})
    assert_array_equal(read_tensor("t.mat"), X)
    assert_array_equal(read_tensor("t.mat", value="trials"), X)


def test_sparse_matrices():
    savemat("s.mat", {"mask": sp.eye_array(3, format="csc")})
    sp.save_npz("s.npz", sp.eye_array(3, format="csr"))
    for name in "s.mat", "s.npz":
        assert_array_equal(read_array(name), np.eye(3))


@pytest.mark.parametrize("name", ["t.mat", "t.npz"])
def test_damaged_and_large_archives(tmp_path, monkeypatch, name):
    savemat("t.mat", {"X": np.zeros((40, 40))}, do_compression=True)
    np.savez_compressed("t.npz", X=np.zeros((40, 40)))
    original = (tmp_path / name).read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="past the limit"):
        patch.setattr(arrays, "MAX_ARRAY_BYTES", 5000)
        read_array(name)
    for content in b"", b"# Created by Octave\n" * 9, original[:-20]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match="not a valid"):
            read_array(name)
