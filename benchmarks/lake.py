"""From Parquet to Parquet: python benchmarks/lake.py [PART...].

The parts are convert, workers, requests, topics, tcgl, graph and wide. tcgl and graph cluster 1.2
million narrow samples and then 12 million, and wide 1.2 and 3 million wide ones. Each takes 25 GB
in the temporary folder. --sizes 1e6,3e6 gives other sizes. topics clusters two million wide
samples, or --rows. --set NAME=VALUE goes to the method. With --earlier FOLDER, requests and topics
also run the dmvc that is unpacked there.
"""

import argparse
import json
import logging
import os
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import fsspec
import numpy as np
import pyarrow as pa
import zarr
from common import ROOT, median_seconds, meets, print_table, run_python, timed, topics
from pyarrow import parquet
from sklearn.metrics import adjusted_mutual_info_score

import dmvc
from dmvc.runtime.clusters import local_cluster
from dmvc.trials.masks import random_mask
from dmvc.trials.metrics import score

_FILE_ROWS = 250_000
_WIDE_FILE_ROWS = 50_000
#: Runs a command of the dmvc in a folder, and prints the peak memory and the CPU time of that
#: process without its workers.
_DRIVER = """
import atexit, resource, sys
sys.path.insert(0, sys.argv.pop(1))
from dmvc.cli.app import main
def tell():
    used = resource.getrusage(resource.RUSAGE_SELF)
    print(used.ru_maxrss, used.ru_utime + used.ru_stime)
atexit.register(tell)
main()
"""


def vectors(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def planted_lake(folder, n_samples, width=32, group_rows=2**16):
    """Write the clusters of `planted_store` as a folder per view, each in its own row order.

    Return the inputs, and the classes by id.
    """
    random = np.random.default_rng(0)
    centres = random.normal(0, 0.8, (3, 10, width)).astype(np.float32)
    classes = random.integers(10, size=n_samples)
    mask = random_mask(n_samples, 3, 0.3, 0)
    for name, own, has in zip("abc", centres, mask.T, strict=True):
        (folder / name).mkdir(parents=True)
        order = random.permutation(np.flatnonzero(has))
        for start in range(0, len(order), _FILE_ROWS):
            ids = order[start : start + _FILE_ROWS]
            values = own[classes[ids]] + random.standard_normal((len(ids), width), np.float32)
            table = pa.table({"id": ids, "vector": vectors(values)})
            path = folder / name / f"part-{start // _FILE_ROWS}.parquet"
            parquet.write_table(table, path, group_rows, use_dictionary=False)
    return [folder / name for name in "abc"], classes


def topics_lake(folder, n_samples):
    """Write `topics` at missing rate 0.3 as a folder per view, each in its own row order.

    Return the inputs, and the classes by id.
    """
    random = np.random.default_rng(0)
    inputs = [folder / "text", folder / "image"]
    for table in inputs:
        table.mkdir(parents=True)
    # The rows wait in files, so that they can be shuffled at any size.
    views = [
        np.memmap(folder / f"{width}.raw", np.float32, "w+", shape=(n_samples, width))
        for width in (768, 384)
    ]
    classes = np.empty(n_samples, int)
    for part, start in enumerate(range(0, n_samples, _WIDE_FILE_ROWS)):
        rows = slice(start, min(start + _WIDE_FILE_ROWS, n_samples))
        (views[0][rows], views[1][rows]), classes[rows] = topics(rows.stop - start, 0, part)
    for table, view, has in zip(inputs, views, random_mask(n_samples, 2, 0.3, 0).T, strict=True):
        order = random.permutation(np.flatnonzero(has))
        for part, start in enumerate(range(0, len(order), _WIDE_FILE_ROWS)):
            ids = order[start : start + _WIDE_FILE_ROWS]
            rows = pa.table({"id": ids, "vector": vectors(np.asarray(view[ids]))})
            parquet.write_table(rows, table / f"part-{part}.parquet", 2**13)
        Path(view.filename).unlink()
    return inputs, classes


def convert(scratch, _):
    """100,000 x 768 in one file, as pyarrow writes it by default."""
    values = np.random.default_rng(0).standard_normal((100_000, 768), np.float32)
    forms = {
        "a list column": {"vector": vectors(values)},
        "768 columns": {f"x{at}": column for at, column in enumerate(values.T)},
    }
    rows = []
    verdicts = []
    path = scratch / "view.parquet"
    bare = {"data": values, "chunks": (1024, 768), "compressors": None, "overwrite": True}
    for form, columns in forms.items():
        parquet.write_table(pa.table({"id": np.arange(len(values))[::-1]} | columns), path)
        works = {
            "read": lambda: parquet.read_table(path),
            "write": lambda: zarr.create_array(scratch / "bare.zarr", **bare),
            "convert": lambda: dmvc.convert(path, scratch / "d.zarr", overwrite=True),
        }
        read, write, whole = median_seconds(works, 3).values()
        assert np.array_equal(dmvc.load(scratch / "d.zarr").views[0][:], values)
        rows.append([form, *(f"{seconds:.2f}" for seconds in (read, write, whole))])
        verdicts.append(meets(f"{form}, over a read and a write", whole / (read + write), most=3.5))
    print_table(["seconds", "pyarrow's read", "a bare zarr write", "dmvc.convert"], rows)
    return verdicts


def workers(scratch, _):
    """Ten million samples in three views, on clusters that are up and have converted before."""
    inputs = planted_lake(scratch / "lake", 10**7)[0]
    small = planted_lake(scratch / "s", 10**5)[0]

    def seconds(files, client):
        with client.as_current():
            taken = timed(lambda: dmvc.convert(files, scratch / "d.zarr"))[0]
        # Otherwise the next conversion would wait while this one is written out to disk.
        shutil.rmtree(scratch / "d.zarr")
        os.sync()
        return taken

    with local_cluster(1) as one, local_cluster(2) as two:
        rounds = [[seconds(files, on) for on in (one, two)] for files in (small, *[inputs] * 3)]
    rows = [[f"{alone:.1f}", f"{both:.1f}"] for alone, both in rounds[1:]]
    print_table(["seconds on one worker", "on two"], rows)
    alone, both = np.median(rounds[1:], axis=0)
    return [meets("two workers over one", alone / both, least=1.3)]


@contextmanager
def counting_s3():
    """Serve s3://bucket on loopback, and yield the count of its requests by their method."""
    from moto.server import DomainDispatcherApplication, ThreadedMotoServer

    counts = Counter()
    answer = DomainDispatcherApplication.__call__

    def count(server, request, respond):
        counts[request["REQUEST_METHOD"]] += 1
        return answer(server, request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with (
            patch.dict(os.environ, settings),
            patch.object(DomainDispatcherApplication, "__call__", count),
        ):
            fsspec.filesystem("s3").mkdir("bucket")
            yield counts
    finally:
        server.stop()


def requests(scratch, asked):
    """Join tables on S3 with so little memory that 60,000 samples are 55 tasks of each pass."""
    versions = {"this version": ROOT} | ({"the earlier": asked.earlier} if asked.earlier else {})
    totals = {name: [] for name in versions}
    sizes = (6_000, 60_000)
    with counting_s3() as counts:
        for n in sizes:
            planted_lake(scratch / str(n), n, group_rows=2**10)
            fsspec.filesystem("s3").put(str(scratch / str(n)), f"bucket/{n}", recursive=True)
            inputs = [f"s3://bucket/{n}/{name}" for name in "abc"]
            for at, (name, source) in enumerate(versions.items()):
                counts.clear()
                flags = ["-o", f"s3://bucket/{n}-{at}.zarr", "--memory", "4MB", "--threads", 1]
                run_python("-c", _DRIVER, source, "convert", *inputs, *flags)
                totals[name].append(counts.total())
    print_table(
        ["requests", *(f"{n:,} samples" for n in sizes), "ratio"],
        [[name, few, many, f"{many / few:.1f}"] for name, (few, many) in totals.items()],
    )
    few, many = totals["this version"]
    return [meets("requests for ten times the samples", many / few, most=15)]


class Run(NamedTuple):
    seconds: float
    #: Of all processes.
    cpu_seconds: float
    driver_cpu_seconds: float
    #: Of the largest process.
    peak_bytes: int
    driver_peak_bytes: float
    #: By id.
    labels: np.ndarray


def cluster(scratch, inputs, *options, workers=2, source=ROOT):
    """Run the command from Parquet to Parquet, and print the seconds of its stages."""
    out = scratch / "out"
    flags = ["-o", out, "--labels-format", "parquet", "--workers", workers, "--memory", "1GB"]
    os.sync()  # Otherwise it would wait while earlier files are written out to disk.
    command = ["cluster", *inputs, *flags, "--no-explanation", *options]
    used = run_python("-c", _DRIVER, source, *command)
    peak, cpu = map(float, used.output.split()[-2:])
    found = parquet.read_table(out / "labels.parquet").sort_by("id")
    assert np.array_equal(found["id"], np.arange(len(found)))
    print(len(found), json.loads((out / "run.json").read_text())["timings"], flush=True)
    shutil.rmtree(out)
    peak *= 1 if sys.platform == "darwin" else 1024
    labels = found["cluster"].to_numpy()
    return Run(used.seconds, used.cpu_seconds, cpu, used.peak_bytes, peak, labels)


def by_workers(scratch, asked):
    """The topics data at missing rate 0.3, on one worker and on two."""
    options = ["-k", 200, "--method", "graph", *(f"--set={setting}" for setting in asked.set)]
    sources = [ROOT, asked.earlier] if asked.earlier else [ROOT]
    small = topics_lake(scratch / "small", 6000)[0]
    for source in sources:  # compiles the kernels
        cluster(scratch, small, *options, "--set=max_fit_rows=5500", source=source)
    inputs, classes = topics_lake(scratch / "lake", int(asked.rows))
    runs = {
        "one worker": cluster(scratch, inputs, *options, workers=1),
        "two workers": cluster(scratch, inputs, *options),
    }
    if asked.earlier:
        runs["the earlier version, two"] = cluster(scratch, inputs, *options, source=asked.earlier)
    print_table(
        ["", "seconds", "CPU seconds", "of those, the driver's", "largest peak MB", "AMI"],
        [
            [
                name,
                *(f"{seconds:.1f}" for seconds in run[:3]),
                f"{run.peak_bytes / 1e6:.0f}",
                f"{100 * adjusted_mutual_info_score(classes, run.labels):.1f}",
            ]
            for name, run in runs.items()
        ],
    )
    alone, both, *earlier = runs.values()
    return [
        meets("two workers over one", alone.seconds / both.seconds, least=1.35),
        # The interpreter and its libraries take 0.25 GB beside the budget.
        meets("the largest process's GB", both.peak_bytes / 1e9, most=1.25),
        *(
            meets(
                "CPU time over the earlier version's", both.cpu_seconds / run.cpu_seconds, most=0.3
            )
            for run in earlier
        ),
    ]


def by_size(
    scratch, asked, method, write=planted_lake, n_clusters=10, sizes="1.2e6,1.2e7", percent=1
):
    """A lake at two sizes, whose difference gives the cost of an added sample."""
    options = ["-k", n_clusters, "--method", method, *(f"--set={each}" for each in asked.set)]
    warming = write(scratch / "small", 6000)[0]
    cluster(scratch, warming, *options, "--set=max_fit_rows=5500")  # compiles the kernels
    few, many = sizes = [int(float(size)) for size in (asked.sizes or sizes).split(",")]
    runs = []
    rows = []
    for n in sizes:
        inputs, classes = write(scratch / "lake", n)
        run = cluster(scratch, inputs, *options)
        shutil.rmtree(scratch / "lake")
        accuracy = 100 * score(classes, run.labels, ["acc"])["acc"]
        runs.append(run)
        figures = (*run[:3], run.driver_peak_bytes / 1e6, accuracy)
        rows.append([f"{n:,}", *(f"{figure:.1f}" for figure in figures)])
    header = ["samples", "seconds", "CPU seconds", "of those, the driver's", "its peak MB", "ACC"]
    print_table(header, rows)
    small, large = runs
    added = {name: getattr(large, name) - getattr(small, name) for name in Run._fields[:-1]}
    share = added["driver_cpu_seconds"] / added["cpu_seconds"]
    for name in ("cpu_seconds", "driver_cpu_seconds"):
        print(f"{name} for a million added samples: {1e6 * added[name] / (many - few):.2f}")
    return [
        meets("ACC", accuracy, least=97),
        meets("time over the smaller run's", large.seconds / small.seconds, most=1.2 * many / few),
        meets(
            "driver's bytes per added sample", added["driver_peak_bytes"] / (many - few), most=10
        ),
        meets("driver's percent of the CPU time of an added sample", 100 * share, most=percent),
    ]


if __name__ == "__main__":
    parts = {"convert": convert, "workers": workers, "requests": requests, "topics": by_workers}
    parts |= {method: partial(by_size, method=method) for method in ("tcgl", "graph")}
    parts["wide"] = partial(
        parts["graph"], write=topics_lake, n_clusters=200, sizes="1.2e6,3e6", percent=1.5
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--sizes")
    parser.add_argument("--rows", type=float, default=2e6)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--set", action="append", default=[])
    asked = parser.parse_args()
    verdicts = []
    for name in asked.parts:
        with tempfile.TemporaryDirectory() as folder:
            verdicts += parts[name](Path(folder), asked)
    sys.exit(not all(verdicts))
