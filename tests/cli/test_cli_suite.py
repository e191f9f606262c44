"""Export the suite, write solutions as an external solver would, and check them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.io import loadmat, savemat

import cvxgraph as cg
from cvxgraph.certify.suite import exporting
from cvxgraph.cli import main
from cvxgraph.cli.messages import Status

CHAIN, CUBE = cg.suite.problem("glasso_chain"), cg.suite.problem("tlasso_cube")
VERSION_1 = Path(__file__).parents[1] / "certify" / "version1"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "answers").mkdir()
    return tmp_path


@pytest.fixture
def run(capsys):
    def command(line):
        status = main(line.split())
        return status, "".join(capsys.readouterr())

    return command


def test_csv_round_trip_of_the_whole_suite(run, directory):
    assert run("export suite")[0] == 0
    index = pd.read_csv("suite/problems.csv", index_col="name")
    assert list(index.index) == [p.name for p in cg.suite.problems()]
    assert set(index.format_version) == {cg.suite.FORMAT_VERSION}
    assert np.array_equal(np.loadtxt("suite/glasso_chain_S.csv", delimiter=","), CHAIN.S)
    shape = [int(size) for size in index.loc["tlasso_cube", "shape"].split()]
    X = np.loadtxt("suite/tlasso_cube_X.csv", delimiter=",").reshape(shape, order="F")
    assert np.array_equal(X, CUBE.X)
    for loaded, problem in zip(cg.suite.load("suite"), cg.suite.problems(), strict=True):
        np.testing.assert_equal(loaded.fields | {"exported": 0}, problem.fields | {"exported": 0})
    assert run("check suite")[0] == Status.ERROR  # an export contains no solutions
    for file in (directory / "suite").glob("*_reference*"):
        shutil.copy(file, directory / "answers" / file.name.replace("_reference", ""))
    status, text = run("check answers --tol 1e-11")
    assert status == 0 and f"{len(index)} of {len(index)} certified" in text


def test_npz_and_mat_hold_the_same_problems(run):
    assert run("export s.npz")[0] == run("export s.mat --model tlasso")[0] == 0
    npz, mat = np.load("s.npz", allow_pickle=False), loadmat("s.mat", simplify_cells=True)
    assert npz["format_version"] == mat["format_version"] == cg.suite.FORMAT_VERSION
    assert np.array_equal(npz["glasso_chain/S"], CHAIN.S) and "glasso_chain" not in mat
    assert np.array_equal(mat["tlasso_cube"]["X"], CUBE.X)
    assert mat["tlasso_cube"]["penalty"] == npz["tlasso_cube/penalty"] == "L1"


def test_solutions_in_archives(run):
    modes = {f"tlasso_cube_mode{k}": M for k, M in enumerate(CUBE.reference)}
    cells = np.array(CUBE.reference, dtype=object)
    np.savez("a.npz", glasso_chain=CHAIN.reference, format_version=1, **modes)
    savemat("a.mat", {"glasso_chain": sp.csc_array(CHAIN.reference), "tlasso_cube": cells})
    for name in ("a.npz", "a.mat"):
        assert run(f"check {name} --problem glasso_chain --problem tlasso_cube")[0] == 0
        assert run(f"check {name}")[0] == Status.UNCERTIFIED
    savemat("glasso_chain.mat", {"Theta": CHAIN.reference})
    np.save("glasso_chain.npy", CHAIN.reference)
    assert run("check glasso_chain.mat")[0] == run("check glasso_chain.npy")[0] == 0


@pytest.mark.parametrize("name", ["glasso_indefinite", "glasso_empty", "glasso_near_ties"])
@pytest.mark.parametrize(
    "style",
    [
        {},
        {"index": False},
        {"header": False},
        {"index": False, "header": False, "float_format": "%.15g"},
        {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"},
    ],
    ids=str,
)
def test_solutions_in_common_csv_dialects(run, name, style):
    pd.DataFrame(cg.suite.problem(name).reference).to_csv(f"{name}.csv", **style)
    status, text = run(f"check {name}.csv")
    assert status == 0, text


def test_failures_are_listed_and_the_json_is_strict(run, directory):
    np.savetxt("answers/glasso_chain.csv", CHAIN.reference, delimiter=",")
    np.savetxt("answers/glasso_pair.csv", [[1, np.nan], [np.nan, 1]], delimiter=",")
    np.savetxt("answers/glasso_hubs.txt", np.eye(40))
    np.savetxt("answers/tlasso_cube_mode0.csv", CUBE.reference[0], delimiter=",")
    (directory / "answers/glasso_band.csv").write_text("")
    (directory / "answers/glasso_chian.csv").write_text("1")
    status, text = run("check answers --json out.json --details")
    assert status == Status.UNCERTIFIED and "glasso_chian.csv" in text and "worst" in text
    saved = json.loads((directory / "out.json").read_text(), parse_constant=pytest.fail)
    statuses = {row["problem"]: row["status"] for row in saved["results"]}
    assert saved["ok"] is False and statuses["tlasso_cube"] == "missing"
    assert {name: status for name, status in statuses.items() if status != "missing"} == {
        "glasso_chain": "ok",
        "glasso_pair": "infeasible",
        "glasso_hubs": "not optimal",
        "glasso_band": "unreadable",
    }


def test_invalid_arguments_are_reported(run, directory):
    np.savez("old.npz", glasso_chain=CHAIN.reference, format_version=0)
    np.savez("pickled.npz", glasso_chain=np.array([{}], dtype=object))
    (directory / "damaged.mat").write_text("not a mat file")
    (directory / "twice").mkdir()
    np.save("twice/glasso_chain.npy", CHAIN.reference)
    np.savetxt("twice/glasso_chain.csv", CHAIN.reference)
    for line, message in {
        "check answers --lam 0.1": "needs --model",
        "check answers --export old.npz": "not a complete export",
        "check answers --export answers": "No such file",
        "export suite --model latent --set mu=0.1": "no regularisation parameter",
        "check answers": "no solutions",
        "check nowhere": "no file or directory",
        "check old.npz": "format version 0",
        "check pickled.npz": "not a readable",
        "check damaged.mat": "not a readable",
        "check twice": "more than one",
        "check twice --problem chain": "glasso_chain",
        "check twice --tol -1": "must be positive",
        "check twice --json old.npz --overwrite": "must end in .json",
        "export suite.json": "a directory for CSV",
        "export nowhere/suite": "no directory",
    }.items():
        status, text = run(line)
        assert status == Status.ERROR and message in text, line


def test_replacing_a_file_requires_overwrite(run, directory):
    np.save("glasso_chain.npy", CHAIN.reference)
    for line, name in {
        "export s.npz": "s.npz",
        "export answers": "answers/problems.csv",
        "check glasso_chain.npy --json r.json": "r.json",
    }.items():
        (directory / name).write_text("mine")
        (directory / "answers/notes.txt").write_text("mine")
        before = sorted(directory.rglob("*"))
        assert run(f"{line} --problem glasso_chain")[0] == Status.ERROR
        assert sorted(directory.rglob("*")) == before and (directory / name).read_text() == "mine"
        assert run(f"{line} --problem glasso_chain --overwrite")[0] == 0
        assert (directory / name).read_bytes() != b"mine"
        assert (directory / "answers/notes.txt").read_text() == "mine"


def test_an_interrupted_export_leaves_nothing(run, directory, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(exporting.csv, "DictWriter", interrupt)
    assert run("export suite --tag easy")[0] == Status.INTERRUPTED
    assert list(directory.rglob("*")) == [directory / "answers"]


def write_reference_solutions(export, model=None):
    for problem in cg.suite.load(export, model):
        matrices = problem.reference if problem.suffixes[0] else [problem.reference]
        for suffix, M in zip(problem.suffixes, matrices, strict=True):
            np.savetxt(f"answers/{problem.name}{suffix}.csv", M, delimiter=",")


@pytest.mark.parametrize("export", ["suite", "suite.npz", "suite.mat"])
def test_solutions_older_than_the_export_are_stale(run, directory, export):
    selection = "--problem glasso_pair --problem tlasso_cover_l1_weighted"
    run(f"export {export} {selection}")
    write_reference_solutions(export)
    assert run(f"check answers --export {export}")[0] == run(f"check answers {selection}")[0] == 0
    os.utime("answers/glasso_pair.csv", (1e9, 1e9))
    for flags in selection, f"--export {export}":
        status, text = run(f"check answers {flags}")
        assert status == Status.UNCERTIFIED and "stale" in text and "1 of 2" in text
    (notice,) = directory.rglob("*NOTICE*")
    assert all(word in notice.read_text() for word in ("huge", "General Public", "Regents"))


def test_overwrite_removes_previously_exported_problems(run, directory):
    run("export suite --problem glasso_pair")
    (directory / "suite/glasso_pair.csv").write_text("mine")
    assert run("export suite --problem glasso_chain --overwrite")[0] == 0
    assert [file.name for file in (directory / "suite").glob("glasso_pair*")] == ["glasso_pair.csv"]


MODEL = """
from dataclasses import dataclass
import cvxpy as cp
import cvxgraph as cg

@dataclass(frozen=True)
class Ridge(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        return cg.Subproblem([T], T.trace - T.log_det, self.mu * cp.sum_squares(T.matrix))
"""


def test_round_trip_with_a_custom_model(run, directory):
    (directory / "mine.py").write_text(MODEL)
    flags = "--model mine.py:Ridge --lam 0 --tag easy --size 5 --set mu="
    assert run(f"export suite {flags}0.2")[0] == 0
    for row in pd.read_csv("suite/problems.csv").itertuples():
        s, Q = np.linalg.eigh(np.loadtxt(f"suite/{row.name}_S.csv", delimiter=","))
        t = (np.sqrt(s**2 + 8 * row.mu) - s) / (4 * row.mu)  # the root of s - 1 / t + 2 mu t
        np.savetxt(f"answers/{row.name}.csv", (Q * t) @ Q.T, delimiter=",")
    for extra_flags in "", " --export suite":
        status, text = run(f"check answers {flags}0.2{extra_flags}")
        assert status == 0 and "3 of 3" in text
    for line, message in {
        f"check answers {flags}0.3": "no solutions to these problems",
        f"check answers {flags}0.3 --export suite": "mu=0.2), not for",
        "check answers --export suite": "Pass that model",
    }.items():
        status, text = run(line)
        assert status == Status.ERROR and message in text, line


@pytest.mark.parametrize("name", ["suite", "suite.npz", "suite.mat"])
def test_version_1_exports_load(name):
    loaded = cg.suite.load(VERSION_1 / name)
    assert [p.name for p in loaded] == ["glasso_pair", "glasso_indefinite", "tlasso_band"]
    for problem in loaded:
        np.testing.assert_equal(problem.fields, cg.suite.problem(problem.name).fields)


@pytest.mark.parametrize("name", ["answers", "answers.npz", "answers.mat"])
def test_version_1_solutions_pass(name):
    results = cg.suite.check(VERSION_1 / name, cg.suite.load(VERSION_1 / "suite.mat"))
    assert results.ok and len(results) == 3


def test_solutions_to_all_version_1_problems_pass(run, directory):
    first = [p for p in cg.suite.problems("laplacian") if "cover" not in p.tags]
    for problem in first:
        np.save(f"answers/{problem.name}.npy", problem.reference)
    status, text = run("check answers --model laplacian")
    assert status == 0 and "13 of 13" in text and "version 1" in text
    assert run("check answers --problem laplacian_l1 --problem laplacian_cover_mcp")[0] == 3
    run("export suite.npz --model laplacian --tag cover")
    assert "13 of 28" in run("check answers --model laplacian")[1]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_manuals_r_script_passes(run, directory):
    if subprocess.run(["Rscript", "-e", "library(glasso)"], capture_output=True).returncode:
        pytest.skip("needs R glasso")
    page = (Path(__file__).parents[2] / "docs/referee.md").read_text(encoding="utf-8")
    (directory / "solver.R").write_text(page.split("```r\n")[1].split("```")[0])
    run("export suite --model glasso --tag easy")
    subprocess.run(["Rscript", "solver.R"], timeout=60, check=True)
    status, text = run("check answers --export suite")
    assert status == 0, text
