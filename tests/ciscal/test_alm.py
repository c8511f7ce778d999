"""The published ALM: each update by its optimality condition, and the whole by a dense copy."""

import numpy as np
import pytest

from dmvc import CISCAL, ResourceError, load
from dmvc.methods.ciscal import alm
from dmvc.trials.metrics import score
from tests.ciscal import reference
from tests.ciscal.problems import Inside, fit, planted
from tests.ciscal.reference import laplacian, project, shrink, weight

ALPHA, BETA, GAMMA, SIGMA = 0.05, 0.7, 0.5, 2.0
WEIGHTS = {
    "solver": "alm",
    "correction_weight": ALPHA,
    "graph_weight": BETA,
    "cluster_weight": GAMMA,
    "loss_scale": SIGMA,
    "tol": 0,
}


@pytest.mark.parametrize("loss", ["frobenius", "feature"])
def test_blocks_give_the_iterates_of_a_dense_reference(use_blocks, loss):
    use_blocks(16)
    model = fit(planted(50), loss=loss, max_iter=12, **WEIGHTS)
    inside, sigma = Inside(model), SIGMA if loss == "feature" else None
    C, E = reference.alm(inside.X, inside.L, 3, ALPHA, BETA, GAMMA, sigma, passes=12)
    np.testing.assert_allclose(inside.Z, C, atol=1e-6)
    found = np.array([each.toarray() for each in model.correction_matrices().values()])
    assert np.abs(E * (1 - np.eye(50))).max() > 1e-3
    np.testing.assert_allclose(found[:, inside.rows][:, :, inside.rows], E, atol=1e-6)
    np.testing.assert_allclose(inside.e, np.linalg.norm(E, axis=2).T, atol=1e-6)


def test_each_update_is_optimal(monkeypatch):
    calls, update = [], alm._update

    def recorded(shared, **inputs):
        calls.append((shared, inputs, result := update(shared, **inputs)))
        return result

    monkeypatch.setattr(alm, "_update", recorded)
    inside = Inside(fit(planted(40), loss="feature", max_iter=5, **WEIGHTS))
    (_, mu, P, _), old, (new, _) = calls[-1]
    J, eye, last_J = old["J"], np.eye(40), calls[-2][1]["J"]
    K = []
    for v, x in enumerate(inside.X):
        r = np.linalg.norm(x - (last_J + old["S"][:, v]) @ x, axis=0)
        K.append(x * weight(r, SIGMA) @ x.T)

    loss = sum(2 * (J + old["S"][:, v] - eye) @ K[v] for v in range(3))
    in_J = loss + 2 * BETA * inside.L @ J + old["Y"] + mu * (J - old["C"])
    assert np.abs(in_J).max() < 1e-5

    W = P @ P.T
    lowest = np.linalg.eigvalsh(laplacian(old["C"]))[:3].sum()
    assert np.vdot(laplacian(old["C"]), W) == pytest.approx(lowest)
    np.testing.assert_allclose(P.T @ P, np.eye(3), atol=1e-9)

    in_C = GAMMA * (np.diag(W)[:, None] - W) - old["Y"] + mu * (new["C"] - J)
    np.testing.assert_allclose(project(new["C"] - 0.01 * in_C), new["C"], atol=1e-12)

    S, E, F = (new[name] for name in "SEF")
    for v in range(3):
        in_S = 2 * (J + S[:, v] - eye) @ K[v] + old["Y1"][:, v] + mu * (S - old["E"])[:, v]
        assert np.abs(in_S).max() < 1e-5
    in_E = -old["Y1"] - old["Y2"] + mu * (2 * E - S - old["F"])
    np.testing.assert_allclose(shrink(E - in_E, ALPHA, 1), E, atol=1e-12)
    np.testing.assert_allclose(shrink(F - old["Y2"] - mu * (F - E), ALPHA, 2), F, atol=1e-12)
    assert E.any() and F.any() and not E.all()


@pytest.mark.parametrize(("solver", "n"), [("alm", 4001), ("gradient", 10_001)])
def test_too_many_samples_are_refused_before_any_work(solver, n):
    with pytest.raises(ResourceError, match=f"at most {n - 1:,} samples, and there are {n:,}"):
        CISCAL(3, solver=solver, n_anchors="all").fit([np.zeros((n, 2))])


def test_the_paper_reaches_its_score_on_3sources(public_data):
    data = load(public_data / "bench" / "3sources.mat")
    data = data.take(np.random.default_rng(0).permutation(data.n_samples))
    assert score(data.labels, CISCAL.paper(6, n_threads=1).fit_predict(data))["acc"] >= 0.787
