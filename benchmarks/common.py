"""What several benchmarks need: clocks, peak memory, the public data, and planted data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]

# A process inherits its parent's peak memory, so a small one stands between this and the command.
_WATCHER = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss, file=file)
sys.exit(status != 0)
"""

_CALLER = """
import json, pkgutil, sys, warnings
source, benchmarks, name = sys.argv[1:]
sys.path[:0] = [source, benchmarks]
warnings.simplefilter("ignore")
function = pkgutil.resolve_name(name)
with pkgutil.resolve_name("threadpoolctl:threadpool_limits")(1):
    print(json.dumps(function()))
"""


@dataclass(frozen=True)
class Usage:
    """What a finished process took, and what it printed."""

    seconds: float
    cpu_seconds: float
    #: The peak resident memory of the largest single process, interpreter included.
    peak_bytes: int
    output: str


def data_folder() -> Path:
    """Return the folder of public benchmark files, which DMVC_DATA names."""
    folder = Path(os.environ.get("DMVC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        sys.exit("set DMVC_DATA to the folder of the public benchmark files")
    return folder


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall-clock seconds of one call, and its result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the CPU seconds of one call, and its result."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def median_seconds(works: dict[str, Callable[[], Any]], repeats: int = 5) -> dict[str, float]:
    """Time warm calls in turn, so that a drift in the machine's speed leaves their ratios alone."""
    rounds = [[timed(work)[0] for work in works.values()] for _ in range(repeats + 1)]
    return dict(zip(works, map(float, np.median(rounds[1:], axis=0)), strict=True))


def run_python(*arguments: Any) -> Usage:
    """Run ``python arguments...`` on this checkout in a fresh process, and measure it."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with tempfile.NamedTemporaryFile("r") as figures:
        command = [sys.executable, "-S", "-c", _WATCHER, figures.name, sys.executable]
        done = subprocess.run(
            [*command, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | {"PYTHONPATH": path},
        )
        if done.returncode:
            sys.exit(done.stderr)
        seconds, cpu_seconds, peak = map(float, figures.read().split())
    return Usage(
        seconds, cpu_seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), done.stdout
    )


def in_version(source: Path, function: Callable) -> Any:
    """Call a benchmark's function on one thread, with the dmvc that is unpacked in a folder."""
    name = f"{Path(function.__code__.co_filename).stem}:{function.__name__}"
    used = run_python("-c", _CALLER, source, ROOT / "benchmarks", name)
    return json.loads(used.output.splitlines()[-1])


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def meets(name: str, value: float, *, least: float = -np.inf, most: float = np.inf) -> bool:
    """Print a figure beside its bound, and tell whether it meets it."""
    met = least <= value <= most
    bound = f"at least {least:g}" if least > -np.inf else f"at most {most:g}"
    print(f"{name}: {value:.2f} ({bound}): {'met' if met else 'a regression'}")
    return met


def shuffled(data: Any, rate: float, seed: int) -> tuple[Any, np.ndarray]:
    """Return a set in a random order at a missing rate, without its classes, and the order."""
    from dmvc.trials.masks import random_mask

    order = np.random.default_rng(seed).permutation(data.n_samples)
    data = data.take(order).replace(labels=None)
    if rate:
        data = data.replace(mask=random_mask(data.n_samples, data.n_views, rate, seed))
    return data, order


def embedding_set(name: str) -> Any:
    """Return one of the public sets of embeddings."""
    import dmvc

    with np.load(data_folder() / f"embeddings/{name}.npz") as file:
        return dmvc.Dataset([file[key] for key in file if key != "y"], labels=file["y"])


def side_by_side(data: Any) -> np.ndarray:
    """Join the views for a peer, with a missing one as its mean."""
    parts = []
    for view, has in zip(data.views, data.mask.T, strict=True):
        view = np.asarray(view[:], np.float32)
        parts.append(np.where(has[:, None], view, view[has].mean(axis=0)))
    return np.hstack(parts)


def best_f1(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each class's F1 with the cluster that matches it best."""
    from sklearn.metrics.cluster import contingency_matrix

    table = contingency_matrix(classes, labels)
    return (2 * table / (table.sum(axis=1)[:, None] + table.sum(axis=0))).max(axis=1)


def planted(classes: np.ndarray, apart: float, random: np.random.Generator, seed: int) -> Any:
    """Return Gaussian clusters in three 32-column views, at missing rate 0.3.

    Noise has deviation 1, and the centres deviation `apart`.
    """
    import dmvc
    from dmvc.trials.masks import random_mask

    n, centres = len(classes), random.normal(0, apart, (3, classes.max() + 1, 32)).astype("f4")
    views = [view[classes] + random.standard_normal((n, 32), np.float32) for view in centres]
    return dmvc.Dataset(views, mask=random_mask(n, 3, 0.3, seed), labels=classes)


def planted_store(
    path: Path, n_samples: int, seed: int = 0, n_clusters: int = 10, apart: float = 0.8
) -> Path:
    """Write `planted` clusters as a store. By default, near ones overlap in any one view."""
    import dmvc

    random = np.random.default_rng(seed)
    dmvc.convert(planted(random.integers(n_clusters, size=n_samples), apart, random, seed), path)
    return path


def topics(n_samples: int, seed: int = 0, part: int = 0) -> tuple[list[np.ndarray], np.ndarray]:
    """Return wide embeddings of 200 clusters in 20 families, and each sample's cluster.

    The views have 768 and 384 columns, in unit rows of float32. Cluster k is of family k // 10.
    Each `part` has other samples of the same clusters.
    """
    world = np.random.default_rng(seed)
    centres = world.normal(0, 1, (20, 48)).repeat(10, axis=0) + world.normal(0, 0.7, (200, 48))
    maps = [world.standard_normal((48, width), np.float32) for width in (768, 384)]
    random = np.random.default_rng([seed, part + 1])
    classes = random.integers(200, size=n_samples)
    items = (centres[classes] + random.normal(0, 0.8, (n_samples, 48))).astype(np.float32)
    views = []
    for mapping in maps:
        view = random.standard_normal((n_samples, mapping.shape[1]), np.float32)
        view *= 6
        view += items @ mapping
        view /= np.sqrt(np.einsum("ij,ij->i", view, view))[:, None]
        views.append(view)
    return views, classes
