"""Advice names only what the user can set, and can be followed as it is printed."""

import ast
import inspect
import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dmvc
from tests.tcgl.planted import blobs
from tests.test_release_2 import commands

PACKAGE = Path(dmvc.__file__).parent
METHODS = {"tcgl": dmvc.TCGL, "ciscal": dmvc.CISCAL, "graph": dmvc.GraphClustering}
PARAMETERS = {name: set(inspect.signature(kind).parameters) for name, kind in METHODS.items()}
# Graph clustering takes these two only to say that they have no effect.
PARAMETERS["graph"] -= {"n_anchors", "min_anchor_views"}


def named_parameters(text):
    """Return the parameters in a text. Those that are plain words count only before "="."""
    return set(re.findall(r"\w+_\w+|\w+(?==)", text)) & set.union(*PARAMETERS.values())


def sentences(folder):
    """Yield the strings of several words in a folder's source, apart from the docstrings."""
    for path in sorted(folder.rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and " " in node.value and node not in docstrings:
                yield node.value


def messages(model, views):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dmvc.DataWarning)
        try:
            model.fit(views)
        except dmvc.InputError as error:
            return [str(error)]
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("method", METHODS)
def test_warnings_and_refusals_name_only_the_methods_parameters(method):
    views, classes = blobs((40, 40, 40), apart=4)
    patterned = [np.where((classes == v)[:, None], np.nan, X) for v, X in enumerate(views)]
    for about, given, parameters in [
        ("pattern of missing views", patterned, {}),
        ("of memory", views, {"memory": "10kB"}),
        ("labelled by predict", views, {"max_fit_rows": 60}),
    ]:
        found = " ".join(messages(METHODS[method](3, **parameters), given))
        assert about in found
        assert named_parameters(found) <= PARAMETERS[method], found


@pytest.mark.parametrize("method", METHODS)
def test_no_message_of_a_method_names_a_parameter_that_it_lacks(method):
    found = named_parameters(" ".join(sentences(PACKAGE / "methods" / method)))
    assert found and found <= PARAMETERS[method]


def test_every_flag_in_a_message_exists():
    named = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", " ".join(sentences(PACKAGE))))
    known = {flag for flags in commands().values() for flag in flags}
    assert len(named) > 30
    assert named - known == {"--recode", "--to-tsv"}  # of the converters plink and biom


@pytest.mark.parametrize(
    ("ending", "column", "cells"),
    [
        ("csv", "Object Number", range(30)),
        ("csv", "the model's vector", [str([0.1 * at, 0.2, 0.3, 0.4]) for at in range(30)]),
        ("parquet", "other $vector", [[0.5] * (9 + at % 2) for at in range(30)]),
    ],
)
def test_advice_about_a_column_works_when_pasted_into_a_shell(
    ending, column, cells, command, tmp_path
):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    table.insert(0, column, cells)
    path = tmp_path / f"table.{ending}"
    getattr(table, f"to_{ending}")(path, index=False)
    with warnings.catch_warnings(action="error", category=dmvc.DataWarning):
        with pytest.raises((dmvc.InputError, dmvc.DataWarning)) as complaint:
            dmvc.load(path).mask.any()
        advice = re.search(r"--(id|drop)-column .*", str(complaint.value))[0]
        assert shlex.split(advice)[1] == column
        assert "30" in command("inspect", path, *shlex.split(advice)[:2]).out
