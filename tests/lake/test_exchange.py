"""Rows reach their places through any number of levels, in reads that grow about linearly."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from sklearn.base import clone

import dmvc
from dmvc.data.chunks import RowChunks
from dmvc.io.parquet.exchange import Exchange
from dmvc.runtime.engine import Engine
from dmvc.runtime.exchange import Shuffled, relayed, strides
from dmvc.runtime.executors import LocalExecutor
from dmvc.runtime.stores import Field
from dmvc.runtime.zarr_store import ZarrStore
from tests.lake.lakes import planted_lake


def twice(label, task, shared, jobs):
    for job in jobs:
        task(shared, job)
        yield task(shared, job)


def counted(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)

    def counting(*arguments, **options):
        calls.append(None)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, counting)
    return calls


def test_levels_are_added_only_where_reads_would_be_small():
    assert strides(1, 2**26, "folder") == [1]
    assert strides(200, 2**26, "folder") == [1]
    assert strides(32, 2**26, "memory://bucket") == [1]
    assert strides(200, 2**26, "memory://bucket") == [15, 1]
    assert strides(200, 2**10, "folder") == [36, 6, 1]


@pytest.mark.parametrize("n_keys", [1, 8, 9, 100])
def test_each_reader_gets_its_own_rows_once_though_every_task_runs_twice(n_keys):
    random = np.random.default_rng(n_keys)
    scattered = random.integers(n_keys, size=(12, 40))
    senders = [*scattered, np.sort(scattered[0])[:9], np.zeros(30, int), np.zeros(0, int)]
    exchange = Exchange.at("exchange/rows", n_keys, 2**11)

    def send(_, file):
        keys = senders[file]
        names = pa.array([f"{file}-{row}" for row in range(len(keys))], pa.large_string())
        return exchange.send(file, pa.record_batch({"name": names}), keys)

    received = exchange.deliver(twice("", send, None, range(len(senders))), twice)
    assert len(received) == n_keys
    for key, pieces in enumerate(received):
        found = [name for rows in exchange.receive(pieces) for name in rows["name"].to_pylist()]
        rows = enumerate(np.flatnonzero(keys == key) for keys in senders)
        assert sorted(found) == sorted(f"{file}-{row}" for file, own in rows for row in own)
    assert [path.name for path in Path("exchange").iterdir()] == ["rows-1"]


@pytest.mark.slow
def test_ten_times_the_rows_are_joined_in_at_most_15_times_the_requests(monkeypatch, tmp_path):
    monkeypatch.setattr("dmvc.io.parquet.joining.LOADED_BYTES", 0)
    kinds = ("cat_file", "pipe_file", "info")
    calls = [counted(monkeypatch, MemoryFileSystem, name) for name in kinds]
    counts = []
    for n in (600, 6000):
        lake = planted_lake(n)
        lake.write(f"{n}", files=n // 600, group_rows=64)
        bucket = f"memory://{tmp_path.name}/{n}"
        MemoryFileSystem().put(f"{n}", bucket, recursive=True)
        before = sum(map(len, calls))
        inputs = [f"{bucket}/{name}" for name in "abc"]
        data = dmvc.convert(inputs, f"{bucket}/d.zarr", memory=80_000, n_threads=1)
        counts.append(sum(map(len, calls)) - before)
        lake.check(data)
    assert counts[1] <= 15 * counts[0]


def test_ten_times_the_blocks_are_sorted_in_far_fewer_than_100_times_the_reads(monkeypatch):
    reads = counted(monkeypatch, RowChunks, "_read_file")
    counts = []
    for n in (503, 5003):
        engine = Engine(LocalExecutor(1), ZarrStore(str(Path(f"{n}").absolute())), block_rows=32)
        group = engine.new_group("rows", n, {"x": Field([2], "int32")})
        places = np.random.default_rng(0).permutation(n).astype(np.int32)
        for start in range(0, n, 32):
            own = places[start : start + 32]
            own.sort()
            engine.store.write(group, start, {"x": np.column_stack([own, -own])})
        reads.clear()
        group, places = relayed(engine, group, places)
        source = Shuffled(engine.field(group, "x"), places)
        found = np.concatenate([source.cut(at, at + 32)() for at in range(0, n, 32)])
        assert_array_equal(found, np.arange(n)[:, None] * [1, -1])
        assert len(list(Path(f"{n}").glob("*/x"))) == 1
        counts.append(len(reads))
    # The larger sort has one level more. Without levels it would take 4,500 reads.
    assert counts[1] <= min(22 * counts[0], 3000)


@pytest.mark.slow
def test_a_graph_that_is_sorted_in_levels_and_interrupted_there_gives_the_same_result(monkeypatch):
    monkeypatch.setattr("dmvc.graph.sample_graph._SHARD_ROWS", (64, 64))
    views = planted_lake(900).views
    model = dmvc.GraphClustering(3, search="index", n_threads=1, executor="local")
    expected = clone(model).fit(views)
    monkeypatch.setattr("dmvc.runtime.exchange._PIECES", (3, 3))
    monkeypatch.setattr("dmvc.runtime.planning._BLOCK_BYTES", 2**18)
    levels = []

    def dying(stage, done, total):
        if stage == "exchanging rows" and done == total:
            levels.append(None)
            if len(levels) in (2, 5):
                raise KeyboardInterrupt

    model.set_params(store="store", resume=True)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            model.fit(views, progress=dying)
    model.fit(views, progress=dying)
    assert len(levels) == 6  # Each sort has two before its last, and two were run again.
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.affinity_.indices, expected.affinity_.indices)
    assert model.confidence_ == pytest.approx(expected.confidence_, abs=1e-4)
