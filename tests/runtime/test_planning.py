import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmvc
from dmvc import InputError, ResourceError
from dmvc.runtime.planning import Needs, check_disk, make_plan, parse_memory
from tests.trials.toys import blobs

NEEDS = Needs(1000, 100, 1000, 5000, 2000, 10**6, "lower n_anchors")
ANY_NEEDS = st.builds(Needs, *[st.integers(1, 10**7)] * 6, st.just(""))


@pytest.mark.slow
@settings(max_examples=200, deadline=None, derandomize=True)
@given(ANY_NEEDS, st.integers(1, 10**10), st.integers(1, 8), st.booleans())
def test_a_plan_stays_within_its_budget_or_there_is_none(needs, budget, threads, remote):
    try:
        plan = make_plan(needs, budget, threads, threads, remote)
    except ResourceError:
        least = (threads if remote else 1) * (needs.per_task + 8 * needs.per_row)
        assert needs.shared + needs.driver + least > budget
        return
    tasks = plan.threads * (needs.per_task + plan.block_rows * needs.per_row)
    assert needs.shared + tasks + (0 if remote else needs.driver) <= plan.memory_bytes <= budget
    assert 1 <= plan.block_rows <= needs.n_rows
    assert plan.threads == threads or not remote


def test_local_threads_are_given_up_before_the_run_is():
    assert make_plan(NEEDS, 9000, 4, 4, remote=False).threads == 1
    with pytest.raises(ResourceError, match=r"at least 11.91 kiB .* 8.79 kiB.*lower n_anchors"):
        make_plan(NEEDS, 9000, 4, 4, remote=True)


def test_every_slot_gets_as_many_blocks():
    plan = make_plan(replace(NEEDS, n_rows=600_000), 10**9, 1, 6, remote=True)
    assert plan.block_rows == 100_000


@pytest.mark.parametrize("memory", ["lots", "-1GB", "0", "", "GB", float("nan"), float("inf"), [1]])
def test_a_budget_that_is_no_size(memory):
    with pytest.raises(InputError, match="such as '2GB'"):
        parse_memory(memory)


def test_the_disk_that_a_resumed_run_holds_already_counts_as_free(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=600_000))
    with pytest.raises(ResourceError, match=r"0.95 MiB of disk.*585.94 kiB free"):
        check_disk(NEEDS, tmp_path / "new")
    (tmp_path / "run-1.zarr").mkdir()
    (tmp_path / "run-1.zarr" / "chunk").write_bytes(bytes(400_000))
    check_disk(NEEDS, tmp_path)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"memory": "10kB"}, "raise memory"),
        ({}, "of disk"),
        ({"store": None, "resume": True}, "needs the store"),
    ],
)
def test_a_fit_is_refused_before_it_reads_or_writes(tmp_path, monkeypatch, parameters, message):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    model, stages = dmvc.TCGL(3, executor="local", **{"store": tmp_path / "s"} | parameters), []
    with pytest.raises(InputError, match=message):
        model.fit(blobs(), progress=lambda *stage: stages.append(stage))
    assert stages == list(tmp_path.iterdir()) == []
