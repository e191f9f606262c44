"""Every search chooses what version 0.2.0 chose, except in two cases."""

import json
from pathlib import Path

import pytest
from released.selection_cases import CASES, summarize_selection

RECORD = json.loads((Path(__file__).parent / "0.2.0" / "selections.json").read_text())


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"glasso_stocks", "kronecker_sum"}))
def test_the_choice_is_unchanged(name):
    actual = summarize_selection(name)
    expected = RECORD[name]
    assert actual == expected | {
        key: pytest.approx(expected[key], rel=1e-7) for key in ("strengths", "objective")
    }


def test_kronecker_sum_keeps_its_edge_counts():
    actual = summarize_selection("kronecker_sum")
    assert actual["edge_counts"] == RECORD["kronecker_sum"]["edge_counts"]


def test_stocks_keep_their_strength_and_lose_one_edge():
    """A pair with excess kurtosis now has a larger penalty. The true graph is unknown."""
    actual, expected = summarize_selection("glasso_stocks"), RECORD["glasso_stocks"]
    assert actual["strengths"] == pytest.approx(expected["strengths"], rel=1e-7)
    assert actual["edge_counts"] == [expected["edge_counts"][0] - 1]
