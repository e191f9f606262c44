"""Identifier columns in survey tables, and the hints that the command prints."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from cvxgraph.cli import main
from cvxgraph.files import read_table


@pytest.fixture
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30, 3)), columns=list("abc"))
    table = table.assign(rating=rng.integers(1, 6, 30))
    table.to_csv("survey.csv", index=False)
    return table


def write_with_identifiers(survey, heading):
    survey.insert(0, heading, np.random.default_rng(1).choice(900, 30, replace=False))
    survey.to_csv("survey.csv", index=False)
    return "survey.csv"


@pytest.mark.parametrize("heading", ["Respondent", "patient no.", "Case_Number"])
def test_shuffled_sample_numbers_are_ambiguous(survey, heading):
    with pytest.raises(ValueError, match="may number the rows"):
        read_table(write_with_identifiers(survey, heading))


@pytest.mark.parametrize(
    ("heading", "kept"), [("CustomerID", False), ("Kunden-ID", False), ("lipid", True)]
)
def test_headings_of_identifiers(survey, heading, kept):
    assert (heading in read_table(write_with_identifiers(survey, heading))) == kept


def test_ordinal_hint_is_printed_only_without_the_flag(survey, capsys):
    assert main(["glasso", "survey.csv", "--lam", "0.1"]) == 0
    assert "'rating'; if they are ratings, pass --ordinal auto" in capsys.readouterr().out
    assert main(["glasso", "survey.csv", "--lam", "0.1", "--ordinal", "auto"]) == 0
    assert "if they are ratings" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "command", ["fit glasso survey.csv --lam 0.1", "tune glasso survey.csv --grid lam=0.1"]
)
def test_lam_without_penalty_implies_l1(survey, capsys, command):
    assert main(command.split()) == 0
    assert "L1(lam=0.1)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "status", "advice"),
    [
        ("--ordinal rating,a", 2, "Repeat --ordinal"),
        ("--ordinal agrees", 2, "write them as numbers"),
        ("--ignore Rating", 2, "among 'a', 'b'"),
        ("--lam 0.1", 0, "treat them alike, pass --standardize"),
    ],
)
def test_advice(survey, capsys, flags, status, advice):
    survey.assign(a=1000 * survey.a, agrees=["yes", "no"] * 15).to_csv("mixed.csv", index=False)
    assert main(["glasso", "mixed.csv", *flags.split()]) == status
    output = capsys.readouterr()
    assert advice in (output.err if status else output.out)


def test_empty_cell_is_reported_as_missing(survey, capsys):
    survey.mask(survey.index.values[:, None] == [3, -1, -1, -1]).to_csv(
        "incomplete.csv", index=False
    )
    assert main(["glasso", "incomplete.csv"]) == 2
    assert "line 5, column 'a': the value is missing" in capsys.readouterr().err


def test_matlab_matrix_with_nodes_in_rows_gets_advice_that_works(tmp_path, capsys):
    data = np.random.default_rng(0).normal(size=(5, 40))
    data[:, 1] = data[:, 0]
    savemat(path := str(tmp_path / "animals.mat"), {"data": data})
    assert main(["laplacian", path]) != 0
    assert "if they are the nodes, pass --sample last" in capsys.readouterr().err
    assert main(["laplacian", path, "--sample", "last"]) == 0
    assert "40 samples of 5 variables" in capsys.readouterr().out


@pytest.mark.parametrize("index_label", [None, "variable"])
@pytest.mark.parametrize(
    ("flags", "expected"), [([], []), (["--ignore", "b"], ["  ignored columns: 'b'"])]
)
def test_row_labels_of_a_matrix_are_not_reported_as_ignored(
    survey, capsys, index_label, flags, expected
):
    survey.corr().to_csv("c.csv", index_label=index_label)
    assert main(["glasso", "c.csv", "--covariance", "--n-samples", "250", *flags]) == 0
    assert [line for line in capsys.readouterr().out.splitlines() if "ignored" in line] == expected


def test_row_labels_of_samples_are_reported_as_ignored(survey):
    survey.to_csv("indexed.csv")
    assert read_table("indexed.csv").attrs["ignored"] == ["column 1"]


@pytest.mark.parametrize("command", ["fit", "tune", "certify", "export", "check"])
def test_help_uses_standard_terms(command, capsys):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    text = " ".join(capsys.readouterr().out.replace("--answer", "").lower().split())
    assert "regularisation parameter" in text
    assert "strength" not in text and "answer" not in text
