"""End-to-end tests of the `fit`, `tune` and `certify` commands."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat

import cvxgraph as cg
from cvxgraph import files, simulate
from cvxgraph.cli import main

NAMES = ["a", "=b", "c$_$", "lam", "é"]
X = pd.DataFrame(simulate.gaussian(simulate.triangle(5, seed=0), 60, seed=0) + 1, columns=NAMES)
TENSOR = simulate.tensor_normal([simulate.triangle(m, seed=m) for m in (3, 4)], 30, seed=0)
HUB = """
from dataclasses import dataclass
import cvxpy as cp
import cvxgraph as cg

@dataclass(frozen=True)
class Hub(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        columns = cp.sum(cp.norm(T.matrix - cp.diag(cp.diag(T.matrix)), axis=0))
        return cg.Subproblem([T], T.trace - T.log_det, extra=self.mu * columns)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_csv("x.csv", index=False)
    X.cov(ddof=0).to_csv("s.csv")
    Path("hub.py").write_text(HUB)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("t.npy", TENSOR)
    pd.DataFrame({"name": NAMES, "group": list("uuuvv")})[::-1].to_csv("g.csv", index=False)


@pytest.fixture
def run(capsys):
    def command(line, status=0):
        actual = main(line.split())
        captured = capsys.readouterr()
        assert actual == status, captured.err
        return captured.out + captured.err

    return command


def create_raiser(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("glasso x.csv", {}),
        ("glasso s.csv --covariance --n-samples 60", {}),
        ("glasso x.csv --lam 0.3 --assume-centered", {"penalty": cg.L1(0.3), "assume_centered": 1}),
        ("glasso x.csv --penalty SCAD --lam 0.1 --a 3", {"penalty": cg.SCAD(0.1, 3)}),
        ("glasso x.csv --penalty logsum --lam 0.1 --eps 1", {"penalty": cg.LogSum(0.1, 1)}),
        ("laplacian x.csv --standardize", {"standardize": True}),
        ("laplacian x.csv --lam 0.5 --gamma 0.505", {"penalty": cg.MCP(0.5, 0.505)}),
    ],
)
def test_edges_match_the_library(run, line, options):
    run(f"{line} -o edges.csv")
    expected, written = getattr(cg, line.split()[0])(X, **options).edges(), pd.read_csv("edges.csv")
    assert_allclose(written.weight, expected.weight, atol=1e-6)
    endpoints = ["source", "target"]
    assert written[endpoints].equals(expected[endpoints].replace("=b", "'=b"))


def test_selection_flags_are_passed_to_fit(run, monkeypatch):
    fit = mock.Mock(return_value=cg.glasso(X, cg.L1(0.1)))
    monkeypatch.setattr(cg.Model, "fit", fit)
    run("glasso x.csv --selection CV --n-jobs 2")
    assert fit.call_args.kwargs == {"selection": "cv", "n_jobs": 2}


def test_summary(run):
    X.assign(date=pd.date_range("2020-01-01", periods=60)).to_csv("dated.csv", index=False)
    text = run("laplacian dated.csv --lam 0.1 --groups g.csv --solver scs")
    fit = cg.laplacian(X, cg.MCP(0.1))
    modularity = nx.community.modularity(fit.to_networkx(), [NAMES[:3], NAMES[3:]])
    assert f"Modularity of the 2 groups: {modularity:.3f}" in text
    assert "60 samples of 5 variables\n  ignored columns: 'date'" in text
    assert "by weight:\n  {} -- {} ".format(*fit.edges().iloc[0]) in text
    assert "SCS" in text


def test_a_mask_is_matched_by_label(run):
    mask = pd.DataFrame(1 - np.eye(5), NAMES, NAMES)
    mask.loc["lam", "é"] = mask.loc["é", "lam"] = 0
    mask.iloc[::-1, ::-1].to_csv("mask.csv")
    assert "lam -- é" in run("glasso x.csv --lam 0.1")
    assert "lam -- é" not in run("glasso x.csv --lam 0.1 --mask mask.csv")


def test_tlasso_takes_and_writes_each_mode(run):
    np.save("mask.npy", np.eye(4) + np.eye(4)[::-1])
    run("tlasso t.npy --lam 0.01 --lam 0.002 --mask - --mask mask.npy -o e.csv --plot t.svg")
    fit = cg.tlasso(TENSOR, [cg.L1(0.01), cg.L1(0.002)], mask=[None, np.load("mask.npy")])
    written = pd.read_csv("e.csv", index_col="mode")
    for mode in 0, 1:
        assert_allclose(written.loc[[mode]], fit.edges(mode))
    assert "Mode 1" in Path("t.svg").read_text()


def test_a_graph_without_edges(run):
    assert "No edges" in run("glasso x.csv --lam 100 --groups g.csv -o e.csv --plot g.png")
    assert Path("e.csv").read_text() == "source,target,weight\n"
    assert Path("g.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "advice", "flags"),
    [
        ("7203,6758\n.1,.2\n.4,.1\n.3,.7\n", "with --header or --no-header", "--header"),
        (
            "a;b\n1,234;2,100\n4,000;1,500\n2,500;7,250\n",
            "--decimal . or --decimal ,",
            "--decimal ,",
        ),
        ("a,b,tol \n.1,.2,\n.4,.1,.5\n.3,.7,.1\n", "or --ignore tol", "--ignore tol"),
        ("obs,b\n5,.2\n2,.1\n9,.7\n", "or --keep obs", "--keep obs"),
        ("a,b\n.1,.2\n.4,.1\n.3,.7\nTotal,1\n", "Pass --footer 1", "--footer 1"),
    ],
)
def test_suggested_reader_flags_work(run, text, advice, flags):
    Path("ambiguous.csv").write_text(text)
    assert advice in run("glasso ambiguous.csv --lam 0.1", 2)
    assert "3 samples of 2 variables" in run(f"glasso ambiguous.csv --lam 0.1 {flags}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("glasso absent.csv", "absent.csv: No such file"),
        ("glasso s.csv", "The input is a symmetric matrix, not samples. Pass it as --covariance "),
        ("glasso s.csv --covariance", "--n-samples beside --covariance. Or give it, as in"),
        ("glasso x.csv --n-samples 9", "--n-samples is 9, but there are 60 rows"),
        ("glasso t.npy --groups g.csv", "use tlasso"),
        ("glasso x.csv --mask g.csv", "A mask is a square matrix of 0 and 1"),
        ("glasso x.csv --mask s.csv", "only 1 (the edge is allowed) and 0"),
        ("glasso x.csv --lam -1", "--lam must be finite and nonnegative"),
        ("glasso x.csv --lam 0,5", "--lam must be a number"),
        ("glasso x.csv --penalty l1 --gamma 2", "--gamma belongs to --penalty mcp"),
        ("glasso x.csv --penalty scad --a 1", "needs --a > 1"),
        ("glasso x.csv --lam 1 --selection cv", "Pass only one"),
        ("glasso x.csv --max-iter 0", "--max-iter must be"),
        ("glasso x.csv --tol 0", "--tol must be"),
        ("glasso x.csv --solver none", "not installed"),
        ("tlasso t.npy --lam 1 --lam 1 --lam 1", "once for each of the 2 modes"),
        ("tlasso t.npy --groups g.csv --groups -", "different labels: no entry for 0, 1, 2"),
        ("tlasso t.npy --covariance", "A tensor model takes none"),
        ("fit nothing x.csv", "There is no model 'nothing'"),
        ("fit absent.py:Hub x.csv", "absent.py: No such file"),
        ("fit hub.py:cp x.csv", "name one of Hub after a colon"),
        ("fit cvxgraph:Model x.csv", "lacks the method subproblem"),
        ("fit hub.py x.csv --set nu=1", "Hub has no field 'nu'"),
        ("fit hub.py x.csv --set mu=0,2", "mu must be a number, not (0, 2)"),
        ("fit hub.py x.csv --set mu", "NAME=VALUE"),
        ("fit latent x.csv", "--set mu=VALUE"),
        ("fit fused x.csv --set mu=1", "one file for each of two or more groups"),
        ("glasso x.csv x.csv", "reads one file, not 2"),
        ("glasso x.csv --labels hub.py", "expected 5 labels"),
        ("tlasso t.npy --ignore a", "--ignore does not apply to t.npy"),
    ],
)
def test_invalid_arguments_are_reported(run, line, message):
    assert message in run(line, 2)


def test_user_text_is_not_formatted_as_a_flag(run):
    Path("tol.csv").write_text("a,b,n_samples header=True\n.1,.2,x\n.4,.1,.5\n.3,.7,.1\n")
    text = run("glasso tol.csv", 2)
    assert "tol.csv: line 2, column 'n_samples header=True'" in text
    assert "--ignore 'n_samples header=True'" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o s.csv", "pass --overwrite"),
        ("-o ./x.csv --overwrite", "is an input"),
        ("-o link.csv --overwrite", "is an input"),
        ("--groups g.csv -o g.csv --overwrite", "is an input"),
        ("--save t.npy", ".npz, .mat"),
        ("--lam @s.csv -o s.csv --overwrite", "is an input"),
        ("-o edges.json", ".csv, .tsv, .xlsx"),
        ("--plot nowhere/g.png", "no directory"),
        ("--plot g.png", 'pip install ".[plot]"'),
        ("-o e.xlsx", 'pip install ".[excel]"'),
    ],
)
def test_invalid_outputs_are_rejected_before_fitting(run, monkeypatch, flags, message):
    os.link("x.csv", "link.csv")
    monkeypatch.setattr(files, "read_table", create_raiser(AssertionError("the work began")))
    for library in "matplotlib", "openpyxl":
        monkeypatch.setitem(sys.modules, library, None)
    assert message in run(f"glasso x.csv {flags}", 2)


def test_overwrite(run):
    run("glasso x.csv --lam 0.1 -o s.csv --overwrite")
    assert Path("s.csv").read_text().startswith("source,target,weight\n")


def test_a_failed_write_leaves_nothing(run, monkeypatch):
    before = set(os.listdir())
    monkeypatch.setattr(files, "write_table", create_raiser(OSError("No space left on device")))
    assert "No space" in run("glasso x.csv --lam 0.1 -o e.csv --plot g.svg", 2)
    assert set(os.listdir()) == before


@pytest.mark.parametrize("limit", ["--max-iter 1", "--time-limit 0"])
def test_an_uncertified_fit_has_its_own_status(run, limit):
    text = run(f"tlasso t.npy --lam 0.01 {limit}", 3)
    assert "NOT converged" in text
    assert "cvxgraph: warning: The fit is not certified" in text


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 2, "Out of memory"),
        (cp.SolverError("SCS gave up"), 2, "The solver failed: SCS gave up"),
    ],
)
def test_exceptions_exit_without_a_traceback(run, monkeypatch, error, status, message):
    monkeypatch.setattr(cg.Model, "fit", create_raiser(error))
    assert message in run("glasso x.csv", status)


@pytest.mark.parametrize("name", ["hub.py:Hub", "hub.py"])
def test_custom_model_file(run, name):
    text = run(f"fit {name} x.csv --set mu=0.2 --penalty l1 --lam 0.05 --save fit.mat")
    expected = runpy.run_path("hub.py")["Hub"](cg.L1(0.05), mu=0.2).fit(X)
    assert_allclose(cg.load("fit.mat").precision, expected.precision, atol=1e-9)
    assert cg.load("fit.mat").model.mu == 0.2
    assert "error bound" in text


@pytest.mark.parametrize(
    ("typo", "message"),
    [("self.nu *", "line 13: AttributeError"), ("self.mu * *", "line 13: SyntaxError")],
)
def test_error_in_model_file_reports_its_line(run, typo, message):
    Path("hub.py").write_text(HUB.replace("self.mu *", typo))
    assert f"hub.py, {message}" in run("fit hub.py x.csv --lam 0.1", 2)


def test_tune(run):
    text = run(
        "tune latent x.csv --penalty l1 --grid mu=0.05,5 --grid lam=0.1,9 --table t.csv -o f.npz"
    )
    grid = {"mu": [0.05, 5], "penalty__lam": [0.1, 9]}
    expected = cg.tune(cg.recipes.latent.model(cg.L1(), mu=1), X, grid=grid)
    assert_allclose(pd.read_csv("t.csv").score, expected.tuning.scores, rtol=1e-6)
    assert cg.load("f.npz").model == expected.model
    assert repr(cg.load("f.npz").tuning) in text


def test_certify(run):
    problem = "hub.py x.csv --penalty l1 --lam 0.05"
    run(f"fit {problem} -o fit.npz")
    cg.load("fit.npz").to_frame().iloc[::-1, ::-1].to_csv("answer.csv")
    for answer in "fit.npz", "answer.csv":
        run(f"certify {problem} --answer {answer}")
        run(f"certify {problem} --answer {answer} --set mu=0.2", 3)


def test_the_summary_shows_the_notes(run, monkeypatch):
    fit_with_notes = replace(cg.glasso(X, cg.L1(0.1)), notes=("too few samples",))
    monkeypatch.setattr(cg.Model, "fit", lambda *args, **keywords: fit_with_notes)
    assert "too few samples" in run("glasso x.csv")


def test_every_recipe_has_a_name(run):
    listed = {line.split(" ")[0] for line in run("models").splitlines()}
    assert listed == {"", "glasso", "laplacian", "tlasso", *cg.recipes.__all__}


def test_a_field_or_keyword_from_a_file(run):
    Path("side.csv").write_text("side\n1\n0\n1\n0\n0\n")
    run("fit bipartite x.csv --set side=@side.csv --lam 0 --set polish=false -o fit.npz")
    expected = cg.recipes.bipartite(X, cg.L1(0), side=[1, 0, 1, 0, 0])
    assert_allclose(cg.load("fit.npz").laplacian, expected.laplacian, atol=1e-7)


@pytest.mark.parametrize("flags", ["", "--covariance --n-samples 20 --n-samples 40"])
def test_each_group_is_read_from_a_file(run, flags):
    for name, part in ("a.csv", X[:20]), ("b.csv", X[20:].iloc[:, ::-1]):
        (part.cov(ddof=0) if flags else part).to_csv(name)
    text = run(
        f"fit fused a.csv b.csv --set mu=0.1 --penalty l1 --lam 0.1 --lam 0.2 -o e.csv {flags}"
    )
    fit = cg.recipes.fused([X[:20], X[20:]], [cg.L1(0.1), cg.L1(0.2)], mu=0.1)
    written = pd.read_csv("e.csv", index_col="graph")
    for k in 0, 1:
        assert_allclose(written.weight[k], fit.edges(k).weight, atol=1e-6)
    assert "in graph 1" in text


@pytest.mark.parametrize(
    "source",
    [
        "long.csv --sample id",
        "t.mat --sample last --modes - hours",
        "t.npy --labels - --labels hours.txt",
    ],
)
def test_a_tensor_with_labels(run, source):
    hours = ["2 h", "8 h", "24 h", "48 h"]
    cells = pd.MultiIndex.from_product([range(30), range(3), hours], names=["id", "gene", "hour"])
    pd.DataFrame({"level": TENSOR.ravel()}, cells).to_csv("long.csv")
    savemat("t.mat", {"X": np.moveaxis(TENSOR, 0, -1), "hours": hours})
    Path("hours.txt").write_text("\n".join(["hour", *hours]))
    run(f"tlasso {source} --lam 0.01 --save fit.npz")
    assert cg.load("fit.npz").nodes(1) == hours
    assert_allclose(cg.load("fit.npz").precisions[1], cg.tlasso(TENSOR, cg.L1(0.01)).precisions[1])


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--missing em", {"missing": "em"}),
        ("--missing pairwise --ordinal a", {"missing": "pairwise", "ordinal": ["a"]}),
        ("--missing pairwise --ordinal auto", {"missing": "pairwise", "ordinal": ["a"]}),
    ],
)
def test_missing_values_and_ordinal_columns(run, flags, keywords):
    incomplete = X.assign(a=1 * (X.a > 1)).mask(np.random.default_rng(0).random(X.shape) < 0.1)
    incomplete.to_csv("incomplete.csv", index=False)
    assert "pass --missing em or --ignore" in run("glasso incomplete.csv", 2)
    text = run(f"glasso incomplete.csv --lam 0.1 {flags} --save fit.npz")
    assert f"missing values: {incomplete.isna().sum().sum()} of 300" in text
    expected = cg.glasso(incomplete, cg.L1(0.1), **keywords)
    assert_allclose(cg.load("fit.npz").precision, expected.precision, atol=1e-7)


def test_ctrl_c_while_writing_leaves_nothing(run, monkeypatch):
    before = set(os.listdir())
    monkeypatch.setattr(np, "savez_compressed", create_raiser(KeyboardInterrupt()))
    assert run("glasso x.csv --lam 0.1 -o e.csv --save f.npz", 130) == "cvxgraph: interrupted\n"
    assert set(os.listdir()) == before


def test_closed_pipe_prints_no_error_and_keeps_outputs():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cvxgraph", "glasso", "x.csv", "--lam", "0.1", "-o", "e.csv"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
    assert len(pd.read_csv("e.csv")) == len(cg.glasso(X, cg.L1(0.1)).edges())


def test_help_and_version(run):
    assert run("--version").startswith("cvxgraph 0.")
    assert all(name in run("--help") for name in ("laplacian", "tlasso", "export", "check"))
    assert "--covariance" in run("glasso --help")
