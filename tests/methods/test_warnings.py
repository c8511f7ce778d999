"""A parameter without effect, and an iteration cap that was reached, are both reported."""

import json
import warnings

import numpy as np
import pytest

import dmvc
from dmvc import CISCAL, TCGL
from tests.tcgl.planted import blobs

CLEAR, _ = blobs((20, 20, 20), apart=4)
#: One cloud, in which the labels of six clusters keep changing.
CLOUD, _ = blobs((200,), rate=0.3)


def warned(model, views, about):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dmvc.DataWarning)
        model.fit(views)
    return [str(each.message) for each in caught if about in str(each.message)]


@pytest.mark.parametrize(
    ("kind", "setting", "name", "value"),
    [
        (TCGL, {"graph": "heat"}, "fusion", 0.2),
        (TCGL, {"max_iter": 0}, "ridge_weight", 5),
        (TCGL, {"max_iter": 1}, "fidelity_weight", 5),
        (TCGL, {"max_iter": 2}, "low_rank_weight", 9),
        (TCGL, {"max_iter": 2}, "singular_value_weights", np.array([1, 2, 3])),
        (CISCAL, {"solver": "gradient"}, "penalty", 5),
        (CISCAL, {"solver": "alm"}, "n_rounds", 2),
        (CISCAL, {"loss": "frobenius"}, "loss_scale", 5),
        (CISCAL, {"corrections": False}, "correction_weight", 0.1),
    ],
)
def test_an_ignored_parameter_is_named_and_does_change_nothing(kind, setting, name, value):
    left, changed = kind(3, **setting), kind(3, **setting, **{name: value})
    ((cause, choice),) = setting.items()
    assert warned(left, CLEAR, "no effect") == []
    assert warned(changed, CLEAR, "no effect") == [f"{name} has no effect with {cause}={choice!r}"]
    assert abs(left.affinity_ - changed.affinity_).max() == 0


@pytest.mark.parametrize(
    "model",
    [
        TCGL(3, fusion=0.2, low_rank_weight=9),
        TCGL(3, max_iter=1, ridge_weight=5),
        TCGL(3, max_iter=2, fidelity_weight=5),
        TCGL.paper(3, max_iter=0),
        CISCAL.paper(3, max_iter=2, penalty=5),
        CISCAL.paper(3, max_iter=2, loss="frobenius"),
    ],
)
def test_parameters_that_count_and_those_of_a_preset_get_no_warning(model):
    assert warned(model, CLEAR, "no effect") == []


@pytest.mark.parametrize(
    "model",
    [
        TCGL(6, max_iter=1),
        CISCAL(6, max_iter=2),
        CISCAL(6, max_iter=1, n_anchors=20, tol=1e-6),
        CISCAL.paper(6, max_iter=2),
    ],
    ids=["tcgl", "gradient", "anchors", "alm"],
)
def test_reaching_the_cap_is_a_warning(model):
    assert len(warned(model, CLOUD, "used up max_iter")) == 1
    assert model.converged_ is False


@pytest.mark.parametrize("model", [TCGL(3, max_iter=9), TCGL(3, max_iter=0), CISCAL(3)])
def test_a_solver_that_settles_says_so(model):
    assert warned(model, CLEAR, "max_iter") == []
    assert model.converged_ is True


@pytest.mark.parametrize("model", [TCGL(6), TCGL(6, max_iter=4, tol=0)])
def test_a_fixed_number_of_iterations_is_recorded_without_a_warning(model):
    assert warned(model, CLOUD, "max_iter") == []
    assert model.converged_ is False


@pytest.mark.slow
def test_a_run_records_whether_it_converged(command, tmp_path):
    for name, views, k in (("clear", CLEAR, 3), ("cloud", CLOUD, 6)):
        np.savez(data := tmp_path / f"{name}.npz", **{f"X{v}": X for v, X in enumerate(views)})
        command("cluster", data, "-k", k, "-o", tmp_path / name, "--no-explanation")
        record = json.loads((tmp_path / name / "run.json").read_text())
        assert record["converged"] is dmvc.load_model(tmp_path / name).converged_ is (k == 3)
