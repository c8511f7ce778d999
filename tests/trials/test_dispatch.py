import pandas as pd
import pytest
import zarr
from distributed import Client

import dmvc
from dmvc.data.stored import write_view
from tests.faults.processes import wait_until
from tests.trials.toys import Scripted, blobs, save


@pytest.mark.filterwarnings("ignore::dmvc.DataWarning")
def test_results_do_not_depend_on_the_workers_and_nothing_stays_on_them(two_workers):
    sweep = {
        "data": {"a": blobs(noise=2), "b": blobs(noise=2, seed=1)},
        "methods": ["tcgl", "concat-spectral", {"method": Scripted, "set": {"trouble": "throw"}}],
        "mechanisms": ["random", "mnar"],
        "rates": [0.3],
        "repeats": 2,
    }
    here, there = (dmvc.run_trials(**sweep, executor=e).trials for e in ("local", two_workers))
    assert here["acc"].count() == 20
    pd.testing.assert_frame_equal(here.drop(columns="seconds"), there.drop(columns="seconds"))
    with Client(two_workers, set_as_default=False) as client:
        plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "dmvc-trials" not in str(plugins)


def test_a_trial_that_kills_its_worker_takes_no_other_trial_with_it(launch):
    scheduler = launch.scheduler({"allowed_failures": 0})
    for _ in range(3):
        launch.worker(scheduler)
    with pytest.warns(dmvc.DataWarning, match="1 of 8 trials failed.*worker died"):
        results = dmvc.run_trials(
            blobs(),
            methods=[{"method": Scripted, "set": {"trouble": "crash", "pause": 0.1}}],
            rates=[0],
            repeats=8,
            executor=scheduler.address,
        )
    assert results.trials["acc"].isna().tolist() == [False, True] + [False] * 6


def test_a_lost_scheduler_stops_the_sweep_and_fails_no_trial(launch, tmp_path):
    scheduler = launch.scheduler()
    launch.worker(scheduler)
    command = ["trials", save(blobs(), tmp_path / "toy.npz"), "-o", tmp_path / "out", "--rates", 0]
    command += ["--methods", "tests.trials.toys.Scripted", "--set", "pause=0.1", "--repeats", 12]
    sweep = launch.dmvc(*command, "--scheduler", scheduler.address, "--wait", 2)
    journal = tmp_path / "out" / "journal.jsonl"
    wait_until(lambda: journal.exists() and journal.stat().st_size)
    scheduler.kill()
    assert "lost the Dask scheduler" in sweep.error()
    launch.dmvc(*command, "--resume").succeeds()
    assert dmvc.load_trials(tmp_path / "out").trials["acc"].count() == 12


def least_memory(data):
    """Return a budget with room for blocks, and none for the whole state."""
    model = dmvc.TCGL(3, max_iter=1, executor="local", n_threads=1)
    plan = model.plan(data)
    while plan.fits_in_memory:
        plan = model.set_params(memory=int(0.9 * (plan.memory_bytes + plan.state_bytes))).plan(data)
    return plan.budget


@pytest.mark.parametrize("where", ["local", "dask"])
def test_a_trial_too_large_for_a_worker_uses_the_block_solver(tmp_path, two_workers, where):
    data, group = blobs(n=300, noise=2), zarr.open_group(tmp_path / "in.zarr", mode="w")
    stored = data.replace(views=[write_view(group, f"x{v}", x) for v, x in enumerate(data.views)])
    method = {"method": "tcgl", "set": {"max_iter": 1}}
    sweep = {"methods": [method], "rates": [0.3], "repeats": 1}
    whole = dmvc.run_trials(data, **sweep, executor="local").trials
    memory = least_memory(data)
    sweep |= {"executor": two_workers if where == "dask" else "local", "memory": memory}
    stores = []

    def look(stage, done, total):
        stores.extend(path.name for path in tmp_path.glob("store/*/*/*"))

    large = dmvc.run_trials(stored, **sweep, store=tmp_path / "store", progress=look).trials
    assert "view0" in stores
    assert large["ari"].item() == pytest.approx(whole["ari"].item(), abs=0.01)
    assert not list((tmp_path / "store").iterdir())


@pytest.mark.slow
def test_a_baseline_that_cannot_fit_is_recorded_and_not_tried():
    with pytest.raises(dmvc.RunError, match="holds the data in memory"):
        dmvc.run_trials(blobs(), methods=["concat-kmeans"], memory="10kB", executor="local")
