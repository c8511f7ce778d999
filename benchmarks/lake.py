"""From Parquet to Parquet: python benchmarks/lake.py [convert] [workers] [tcgl] [graph].

Each of tcgl and graph clusters a million samples and then ten million, which takes 20 GB in the
temporary folder. --sizes 1e6,3e6 gives other sizes, and --set NAME=VALUE goes to the method.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr
from common import median_seconds, meets, print_table, run_python, timed, topics
from pyarrow import parquet

import dmvc
from dmvc.runtime.clusters import local_cluster
from dmvc.trials.masks import random_mask
from dmvc.trials.metrics import score

_FILE_ROWS = 250_000
_WIDE_FILE_ROWS = 50_000
#: Runs a command, and prints the peak memory and the CPU time of that process without its workers.
_DRIVER = """
import atexit, resource
from dmvc.cli.app import main
def tell():
    used = resource.getrusage(resource.RUSAGE_SELF)
    print(used.ru_maxrss, used.ru_utime + used.ru_stime)
atexit.register(tell)
main()
"""


def vectors(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def planted_lake(folder, n_samples, width=32):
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
            parquet.write_table(table, path, 2**16, use_dictionary=False)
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


def cluster(scratch, n_samples, *options):
    """Return the seconds, the driver's peak bytes and CPU seconds, the ACC, and the timings."""
    (inputs, classes) = planted_lake(scratch / "lake", n_samples)
    out = scratch / "out"
    flags = ["-k", 10, "-o", out, "--labels-format", "parquet", "--workers", 2, "--memory", "1GB"]
    used = run_python("-c", _DRIVER, "cluster", *inputs, *flags, "--no-explanation", *options)
    peak, cpu = map(float, used.output.split()[-2:])
    found = parquet.read_table(out / "labels.parquet").to_pandas()
    assert np.array_equal(np.sort(found["id"]), np.arange(n_samples))
    accuracy = 100 * score(classes[found["id"]], found["cluster"], ["acc"])["acc"]
    timings = json.loads((out / "run.json").read_text())["timings"]
    for folder in (scratch / "lake", out):
        shutil.rmtree(folder)
    timings["CPU seconds of all processes"] = round(used.cpu_seconds, 1)
    return used.seconds, peak * (1 if sys.platform == "darwin" else 1024), cpu, accuracy, timings


def end_to_end(scratch, asked, method):
    options = ["--method", method, *(f"--set={setting}" for setting in asked.set)]
    cluster(scratch, 6000, *options, "--set=max_fit_rows=5500")  # compiles the kernels
    few, many = sizes = [int(float(size)) for size in asked.sizes.split(",")]
    runs = []
    for n in sizes:
        runs.append(cluster(scratch, n, *options))
        print(n, runs[-1], flush=True)
    print_table(
        ["samples", "seconds", "driver's peak MB", "driver's CPU seconds", "ACC"],
        [
            [f"{n:,}", f"{seconds:.0f}", f"{peak / 1e6:.0f}", f"{cpu:.1f}", f"{accuracy:.1f}"]
            for n, (seconds, peak, cpu, accuracy, _) in zip(sizes, runs, strict=True)
        ],
    )
    small, large = runs
    return [
        meets("ACC", large[3], least=97),
        meets("time over the smaller run's", large[0] / small[0], most=1.2 * many / few),
        meets("driver's bytes per added sample", (large[1] - small[1]) / (many - few), most=10),
    ]


if __name__ == "__main__":
    parts = {"convert": convert, "workers": workers}
    parts |= {
        m: lambda scratch, asked, m=m: end_to_end(scratch, asked, m) for m in ("tcgl", "graph")
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--sizes", default="1e6,1e7")
    parser.add_argument("--set", action="append", default=[])
    asked = parser.parse_args()
    verdicts = []
    for name in asked.parts:
        with tempfile.TemporaryDirectory() as folder:
            verdicts += parts[name](Path(folder), asked)
    sys.exit(not all(verdicts))
