"""Choose the rows to fit, learn each view's preparation, and pick the graphs' columns.

Every choice here follows the rows' content and the seed, never their position.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from dmvc.data.matrices import Matrix, spread_rows, transposed
from dmvc.data.views import stack_rows
from dmvc.errors import DataWarning, InputError
from dmvc.graph.anchor_choice import choose_anchors
from dmvc.graph.anchors import Anchors
from dmvc.graph.view_weights import calibrate
from dmvc.preprocessing.hashing import seeded_priority
from dmvc.preprocessing.preparation import learn_preparation, looks_like_raw_counts, varying_columns
from dmvc.preprocessing.scan import InputScan
from dmvc.preprocessing.sizing import Sampling, Shape, shape_of
from dmvc.runtime.engine import Engine, PartialSums

#: However rare a view is, this many of its rows are among those that the driver reads.
_ROWS_OF_EVERY_VIEW = 256


@dataclass(frozen=True)
class FitSample:
    """The rows that a solver works on. Its row i is input row ``rows[i]``."""

    census: InputScan
    shape: Shape
    columns: Anchors
    rows: np.ndarray
    #: Each row's own column, or -1.
    own: np.ndarray
    #: Each row's place in the shuffled sample that the driver follows, or -1.
    watch: np.ndarray
    #: The number of distinct input rows that have a view, fitted or not.
    n_distinct: int

    @property
    def watched(self) -> np.ndarray:
        """The watched rows, in the sample's order."""
        return rows_by_place(self.watch)


@dataclass(frozen=True)
class _Choices:
    columns: Anchors
    #: The rows that the driver read, in their final shuffled order.
    sample: np.ndarray
    doubts: list[str]


def take_survey(engine: Engine, census: InputScan, sampling: Sampling) -> FitSample:
    """Make, or resume, every choice that comes before a method's own work."""
    choices = engine.checkpoint("columns", _Choices, lambda: _choose(engine, census, sampling))
    for doubt in choices.doubts:
        warnings.warn(doubt, DataWarning, stacklevel=2)
    columns = choices.columns
    ranking, shape = _ranked(census, sampling, columns.views)
    rows = np.sort(ranking[: shape.n])
    watched = np.concatenate([choices.sample, ranking[len(choices.sample) : shape.watched]])
    own, watch = (_places(rows, chosen) for chosen in (columns.rows, watched))
    shape = replace(shape, m=len(columns.rows))
    return FitSample(census.only(columns.views), shape, columns, rows, own, watch, len(ranking))


def rows_by_place(places: np.ndarray) -> np.ndarray:
    """Return the rows that have a place, such as an own column, in the order of their places."""
    rows = np.flatnonzero(places >= 0)
    return rows[np.argsort(places[rows])]


def _places(rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    places = np.full(len(rows), -1, np.int32)
    places[np.searchsorted(rows, chosen)] = np.arange(len(chosen))
    return places


def _ranked(census: InputScan, sampling: Sampling, used: list[int]) -> tuple[np.ndarray, Shape]:
    """Return the usable input rows in a seeded order, whose every prefix is a fair sample."""
    census = census.only(used)
    rows = np.flatnonzero(census.mask.any(axis=1))
    priority = seeded_priority(census.hashes()[rows], sampling.seed)
    if sampling.safeguards:
        ranking = rows[np.unique(priority, return_index=True)[1]]
    else:
        ranking = rows[np.argsort(priority, kind="stable")]
    kinds = [sampling.preparations[v] for v in used]
    shape = shape_of(census.views, replace(sampling, preparations=kinds), len(ranking))
    quota = min(_ROWS_OF_EVERY_VIEW, shape.sample // len(used))
    early = np.zeros(len(ranking), bool)
    for present in census.mask.T:
        early[np.flatnonzero(present[ranking])[:quota]] = True
    return np.concatenate([ranking[early], ranking[~early]]), shape


def _choose(engine: Engine, whole: InputScan, sampling: Sampling) -> _Choices:
    used, doubts = list(range(len(whole.views))), []
    while True:
        census = whole.only(used)
        ranking, shape = _ranked(whole, sampling, used)
        sample = ranking[: shape.sample]
        observed = _read_observed(engine, census, sample)
        flat = [at for at, rows in enumerate(observed) if not len(varying_columns(rows))]
        if not flat:
            break
        for at in flat:
            why = "its samples do not differ" if observed[at].shape[0] else "no sample has it"
            doubts.append(f"view {census.names[at]!r} is ignored: {why}")
        used = [v for at, v in enumerate(used) if at not in flat]
        if not used:
            raise InputError(f"there is nothing to cluster by: {'; '.join(doubts)}")

    mask, preparations, prepared = census.mask[sample], [], []
    for v, name, rows, present in zip(used, census.names, observed, mask.T, strict=True):
        kind, batch = sampling.preparations[v], census.batch[sample][present]
        learned = learn_preparation(
            rows, kind, batch, sampling.n_batches, sampling.max_features, sampling.safeguards
        )
        if kind == "auto" and learned.kind == "continuous" and looks_like_raw_counts(rows):
            doubts.append(
                f"view {name!r} looks like raw counts: prepare it as 'counts' to correct for "
                f"depth and take logarithms (--preprocess {name}=counts), or as 'continuous' to "
                "leave it so"
            )
        if sampling.n_batches and not len(learned.centres):
            doubts.append(f"view {name!r} is prepared as {learned.kind!r}: batches stay uncentred")
        preparations.append(learned)
        prepared.append(spread_rows(learned.apply(rows, batch), present))
    del observed

    order = _shuffle_by_geometry(prepared, sampling.seed)
    trust = calibrate(preparations, prepared, mask, order, shape, sampling)
    anchors = _anchors(prepared, mask, order, shape, sampling, census.names)
    columns = Anchors(
        views=used,
        preparations=preparations,
        features_t=[transposed(view[anchors]) for view in prepared],
        present=np.ascontiguousarray(mask[anchors].T, np.float32),
        trust=trust.astype(np.float32),
        hashes=census.hashes()[sample[anchors]],
        rows=sample[anchors],
    )
    return _Choices(columns, sample[order], doubts)


def _read_observed(engine: Engine, census: InputScan, sample: np.ndarray) -> list[Matrix]:
    """Return, per view, the observed rows among the sample's, in the sample's order."""
    if not len(sample):
        raise InputError("no sample has any view")
    rows = np.sort(sample)
    reads = {"views": census.sources(rows)["views"]}
    blocks = engine.run("reading a sample", _keep, None, range(len(rows)), reads)["blocks"]
    places = np.searchsorted(rows, sample)
    return [
        stack_rows(list(parts))[places[present[sample]]]
        for parts, present in zip(zip(*blocks, strict=True), census.mask.T, strict=True)
    ]


def _keep(_: None, views: list[Matrix]) -> tuple[dict, PartialSums]:
    return {}, {"blocks": [views]}


def _shuffle_by_geometry(prepared: list[Matrix], seed: int) -> np.ndarray:
    """Shuffle rows by their prepared values, which unlike hashes ignore units and idle columns."""
    random = np.random.default_rng(seed)
    position = sum(view @ random.standard_normal(view.shape[1]) for view in prepared)
    return random.permutation(np.argsort(np.round(position, 9), kind="stable"))


def _anchors(
    prepared: list[Matrix],
    mask: np.ndarray,
    order: np.ndarray,
    shape: Shape,
    sampling: Sampling,
    names: list[str],
) -> np.ndarray:
    pool = order[mask[order].sum(axis=1) >= sampling.min_anchor_views]
    for name, count in zip(names, mask[pool].sum(axis=0), strict=True):
        if count < 2:
            raise InputError(
                f"view {name!r} has under 2 samples with {sampling.min_anchor_views} or more "
                "views: lower min_anchor_views"
            )
    if shape.m >= len(pool):
        return pool
    return pool[choose_anchors([view[pool] for view in prepared], mask[pool], shape.m)]
