"""The block solver against the dense reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dmvc
from dmvc.methods.tcgl import iteration, solver
from dmvc.runtime import resources
from tests.tcgl import reference
from tests.tcgl.planted import blobs

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")

PLAIN = {"n_neighbors": 6, "n_wide_neighbors": 14, "learn_metric": False, "safeguards": False}
FORMS = {
    "default": {},
    "longer": {"max_iter": 6, "weigh_views": False},
    "given order": {"order": "given", "max_iter": 4, "singular_value_weights": [0.5, 1, 2]},
    "anchors": {"n_anchors": 41, "max_iter": 4},
    "capped penalty": {"max_iter": 5, "penalty": 90, "low_rank_weight": 20},
}
# At the real cap of a million, float32 rounding would exceed the tolerance.
MOST_PENALTY = 100


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("where", "block_rows"), [("memory", 97), ("memory", 9), ("zarr", 40), ("dask", 33)]
)
def test_blocks_match_the_dense_reference(form, where, block_rows, tmp_path, monkeypatch, request):
    plan = resources.Resources.plan
    monkeypatch.setattr(
        resources.Resources, "plan", lambda *given: replace(plan(*given), block_rows=block_rows)
    )
    # Tiles of 12 rows or more, so that a block has several and ends in a short one.
    monkeypatch.setattr(iteration, "TILE_CELLS", 4000)
    monkeypatch.setattr(solver, "_MOST_PENALTY", MOST_PENALTY)
    completes = where != "zarr"
    monkeypatch.setattr("dmvc.graph.search.pays", lambda *_: completes)
    views, _ = blobs((40, 32, 25), apart=1.0, rate=0.25)
    executor = request.getfixturevalue("dask_address") if where == "dask" else "local"
    store = None if where == "memory" else tmp_path
    model = dmvc.TCGL(3, tol=0, executor=executor, store=store, **PLAIN | FORMS[form]).fit(views)

    search, problem = model.predictor.model.search, model.predictor.model.problem
    anchors = search.anchors.rows[np.argsort(search.numbers)]
    S, F, alpha, history = reference.solve(
        views,
        anchors,
        problem.length,
        problem.view_weights,
        model.get_params(),
        MOST_PENALTY,
        completes,
    )
    assert_allclose(model.affinity_.toarray(), S, atol=2e-5)
    assert_allclose(model.embedding_ @ model.embedding_.T, F @ F.T, atol=1e-3)
    assert_allclose(model.view_weights_, alpha, atol=1e-4)
    recorded = [(each["objective"], each["residual"]) for each in model.history_]
    assert_allclose(np.array(recorded), history, rtol=1e-3, atol=2e-4)
