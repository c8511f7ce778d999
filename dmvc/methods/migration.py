"""Bring the parts of a model that was saved in an earlier format up to the present one."""

from typing import Any

import numpy as np


def migrated(parts: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the present format's parts for those of any, whose arrays have been read."""
    for step in (_from_format_1, _from_format_2)[version - 1 :]:
        parts = step(parts)
    return parts


def _from_format_2(parts: dict[str, Any]) -> dict[str, Any]:
    """Add what format 3 has. Without a tree, the labels are the only level."""
    fitted = parts["fitted"]
    added: dict[str, Any] = {
        "levels_": fitted["labels_"][:, None],
        "level_": 0,
        "level_evidence_": [],
        "leaves_": None,
        "choices_": {},
        "silent_views_": [],
        "duplicate_of_": None,
        "outlier_scores_": None,
        "mismatch_scores_": None,
    }
    # Near-duplicates are found before the fit, so a search no longer looks for them.
    for name in ("search", "exact"):
        search = parts["model"].get(name)
        if isinstance(search, dict) and "anchors" in search:
            search.pop("copies", None)
    return parts | {
        "tree": None,
        "fitted_reference": None,
        "donors": None,
        "fitted": added | fitted,
    }


def _from_format_1(parts: dict[str, Any]) -> dict[str, Any]:
    """Return format 2's parts for format 1's, whose arrays have been read."""
    old = parts["model"]
    centres = parts["centres"]
    anchors = dict(parts["columns"])
    preprocessing = {key: anchors.pop(key) for key in ("views", "preparations")}
    preprocessing["view_weights"] = anchors.pop("trust")
    model = _tcgl(old, parts["unsharpened"]) if "recipe" in old else _ciscal(old)
    model["search"]["anchors"] = anchors
    return {name: parts[name] for name in ("schema", "shape")} | {
        "fitted": {"converged_": None} | parts["fitted"],
        "preprocessing": preprocessing,
        "anchors": anchors,
        "model": model | {"centres": centres, "embedding": _embedding(old["embedding"])},
        # Its centres were in the order of their numbers.
        "cluster_numbers": np.append(np.arange(len(centres)), -1).astype(np.int32),
    }


def _tcgl(old: dict[str, Any], first: dict[str, Any] | None) -> dict[str, Any]:
    problem = _renamed(old["problem"], trust="view_weights", co_neighbours="shared_neighbours")
    order = problem.pop("order")
    return {
        "search": old["recipe"] | {"numbers": np.argsort(order).astype(np.int32)},
        "problem": problem,
        "steps": [step | {"embedding": _embedding(step["embedding"])} for step in old["steps"]],
        "input_embedding": first and first | {"embedding": _embedding(first["embedding"], order)},
    }


def _ciscal(old: dict[str, Any]) -> dict[str, Any]:
    model = _renamed(old, atoms="dictionary", hubs="U", places="landmark_embedding")
    search = model.pop("graph")
    return model | {
        "hops": search.pop("hops"),
        "search": search | {"kind": "cosine", "wide": search["k"]},
        "dictionary": _renamed(model["dictionary"], hubs="landmarks"),
        "guide": model["guide"] and _renamed(model["guide"], hubs="landmarks"),
    }


def _embedding(old: dict[str, Any], order: Any = slice(None)) -> dict[str, Any]:
    projector = None if old["projector"] is None else old["projector"][order]
    return {"anchors": old["columns"][order], "projector": projector}


def _renamed(node: dict[str, Any], **names: str) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in node.items()}
