"""The code in the README and the manual runs, and their links resolve."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cvxgraph as cg

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING_PAGES = [
    *PAGES,
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("tutorials/*.ipynb")),
    *sorted(ROOT.glob("tutorials/**/README.md")),
]


def extract_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.documentation
@pytest.mark.parametrize(
    "page", list(filter(extract_python_blocks, PAGES)), ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tutorials" / "data", tmp_path / "tutorials" / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for block in extract_python_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    fits = [value for value in namespace.values() if isinstance(value, cg.Fit)]
    assert all(fit.converged for fit in fits)


def extract_recipe_calls():
    page = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
    return re.findall(r"^\| `(\w+\(\[?Xs?\b.*?)` \|", page, re.MULTILINE)


def get_recipe_name(call):
    return call.split("(")[0]


def test_recipe_table_lists_every_recipe():
    assert sorted(map(get_recipe_name, extract_recipe_calls())) == cg.recipes.__all__


@pytest.mark.documentation
@pytest.mark.parametrize("call", extract_recipe_calls(), ids=get_recipe_name)
def test_recipe_table_runs(call):
    X = cg.simulate.laplacian_gmrf(cg.simulate.chain(8, seed=0), 100, seed=0)
    X += np.random.default_rng(0).standard_normal(X.shape) / 5
    assert eval(call, {**vars(cg.recipes), "np": np, "X": X, "Xs": np.split(X, 2)}).converged


@pytest.mark.parametrize("page", LINKING_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve_to_files_of_the_site(page):
    """Zensical checks pages, anchors and images, but not links to or from a notebook."""
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    site_files = {*LINKING_PAGES, *(ROOT / "docs" / "images").iterdir()}
    assert [t for t in targets if (page.parent / t).resolve() not in site_files] == []


def test_api_overview_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in cg.__all__ if not re.search(rf"`{name}\b", reference)] == []
