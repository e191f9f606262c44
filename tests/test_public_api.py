"""Signatures, docstrings and keyword errors of the public names."""

import doctest
import inspect
import pickle
import pydoc
import re
from typing import is_protocol

import numpy as np
import pytest

import cvxgraph as cg
from cvxgraph import files
from cvxgraph._keywords import parse_parameters, parse_sections
from cvxgraph.models import keyword_types

MODULES = cg, cg.recipes, cg.certify, cg.suite, cg.estimators, cg.simulate, cg.metrics, cg.tensor
X = cg.simulate.gaussian(cg.simulate.triangle(4, seed=0), 50, seed=0)
MODEL = cg.GraphicalLasso(cg.L1(0.1))


def collect_public_callables():
    members = {}
    for module in *MODULES, cg.plot, files:
        defined = (n for n, v in vars(module).items() if inspect.getmodule(v) is module)
        for name in getattr(module, "__all__", defined):
            members[f"{module.__name__}.{name}"] = getattr(module, name)
    for cls in cg.Model, cg.Fit, cg.Graph:
        for name, member in vars(cls).items():
            if inspect.isfunction(member) or isinstance(member, classmethod):
                members[f"{cls.__name__}.{name}"] = getattr(cls, name)
    for name in cg.recipes.__all__:
        members[f"cvxgraph.recipes.{name}.model"] = getattr(cg.recipes, name).model
    return {name: value for name, value in members.items() if callable(value) and "._" not in name}


PUBLIC = collect_public_callables()
EXAMPLES = [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")]


@pytest.mark.parametrize("name", PUBLIC)
def test_parameters_and_result_are_documented(name):
    target = PUBLIC[name]
    summary, sections = parse_sections(target.__doc__)
    assert summary
    is_class = inspect.isclass(target)
    if is_class and (issubclass(target, Exception) or is_protocol(target)):
        return
    signature = inspect.signature(target)
    expected = {p for p in signature.parameters if p != "self" and not p.startswith("_")}
    documented = set(parse_parameters(target.__doc__))
    if is_class:
        documented |= expected & parse_parameters(target.__doc__, "Attributes").keys()
    assert documented == expected
    assert is_class or signature.return_annotation in (None, "None") or "Returns" in sections


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name):
    parser = doctest.DocTestParser()
    example = parser.get_doctest(PUBLIC[name].__doc__, {"cg": cg, "np": np}, name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize(
    ("function", "keywords", "named"),
    [
        (cg.glasso, keyword_types.TableKeywords, {"X", "penalty"}),
        (cg.laplacian, keyword_types.TableKeywords, {"X", "penalty"}),
        (cg.tlasso, keyword_types.TensorKeywords, {"X", "penalty", "subproblems"}),
        (cg.learn, keyword_types.OptionKeywords, {"subproblem", "penalty", "data", "init"}),
    ],
)
def test_static_keywords_match_the_signature(function, keywords, named):
    assert inspect.signature(function).parameters.keys() == keywords.__optional_keys__ | named


def test_signature_has_types_and_defaults():
    tol = inspect.signature(cg.glasso).parameters["tol"]
    assert (tol.annotation, tol.default, tol.kind) == (float, cg.Options.tol, tol.KEYWORD_ONLY)


def test_recipe_shows_the_keywords_of_its_data():
    parameters = inspect.signature(cg.recipes.fused).parameters
    assert {"covariances", "standardize"} <= parameters.keys()
    assert "covariance" not in parameters


@pytest.mark.parametrize(
    "recipe", [cg.recipes.latent, pickle.loads(pickle.dumps(cg.recipes.latent))]
)
def test_help_shows_the_fields_of_a_recipe(recipe):
    text = pydoc.render_doc(recipe, renderer=pydoc.plaintext)
    assert "mu: float" in text
    assert "weight of tr R" in text
    assert "assume_centered: bool = False" in text


MISSPELT_CALLS = [
    ("standardize", lambda: cg.glasso(X, standardise=True)),
    ("penalty", lambda: cg.laplacian(X, penalti=cg.L1(0))),
    ("subproblems", lambda: cg.tlasso(X, subproblem=None)),
    ("mu", lambda: cg.recipes.latent(X, muu=0.1)),
    ("init", lambda: cg.recipes.latent(X, mu=0.1, inti=None)),
    ("standardize", lambda: cg.recipes.fused([X, X], mu=0.1, standardise=True)),
    ("covariates", lambda: cg.recipes.conditional(X, covariate=X)),
    ("max_iter", lambda: MODEL.fit(X, maxiter=1)),
    ("solver", lambda: MODEL.fit(X).refit(solvr="SCS")),
    ("mask", lambda: MODEL.with_params(masks=None)),
    ("grid", lambda: cg.tune(MODEL, X, grids={})),
    ("resamples", lambda: cg.bootstrap(MODEL, X, resample=2)),
    ("seeds", lambda: cg.compare([MODEL], np.eye(3), 10, seed=1)),
    ("init", lambda: cg.learn(cg.GlassoProblem(np.eye(2)), cg.L1(0), inti=None)),
    ("reference", lambda: cg.certify.glasso(np.eye(2), cg.L1(0), np.eye(2), referenc=True)),
    ("time_limit", lambda: cg.solve(None, timelimit=1)),
    ("tol", lambda: cg.estimators.GraphicalLasso().fit(X, toll=1)),
    ("header", lambda: files.read_array("absent.npy", headers=True)),
    ("footer", lambda: files.read_tensor("absent.csv", foter=1)),
]


@pytest.mark.parametrize(("expected", "call"), MISSPELT_CALLS)
def test_misspelt_keyword_gets_a_suggestion(expected, call):
    with pytest.raises((TypeError, ValueError), match=f"Did you mean '{expected}'"):
        call()


def test_unrelated_keyword_gets_no_suggestion():
    with pytest.raises(TypeError, match=r"takes no keyword 'zzz'\.$"):
        cg.glasso(X, zzz=1)


def test_graph_variable_repr_reports_its_size():
    variable = cg.PrecisionVariable(np.eye(4))
    assert repr(variable) == "<PrecisionVariable: 4 x 4, 6 allowed edges, 10 free entries>"


@pytest.mark.parametrize("model", [MODEL, cg.Laplacian(), cg.recipes.k_components.model(k=2)])
def test_printed_problem_names_its_parameters(model):
    text = str(model.stated(cg.statistics(X)).problem)
    assert "_covariance" in text
    assert not re.search(r"param\d", text)
