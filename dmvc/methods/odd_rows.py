"""Add to a fit's random subset the rows that it covers worst, so that rare groups are in it whole.

A subset keeps too few samples of a small group to find it, and the fewer the larger the input is.
But those samples are far from every common kind. So one pass measures each row against some
exemplars of the common kinds, by the `oddness_of` its highest cosines with them.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmvc.graph.anchors import Anchors
from dmvc.graph.oddness import nearest_cosines, oddness_of, usual_nearness
from dmvc.graph.sample import FitSample
from dmvc.preprocessing.blocks import Block, InputBlocks
from dmvc.preprocessing.duplicates import near_duplicates
from dmvc.preprocessing.hashing import place_of, seeded_priority
from dmvc.preprocessing.prepared import PreparedViews, Preprocessing
from dmvc.preprocessing.sample import sketch_rows
from dmvc.preprocessing.scan import InputScan, ScannedRows, lowest_rows

#: The exemplars are so many random samples, and then, round by round, those that are left oddest.
_RANDOM_EXEMPLARS = 384
_ROUNDS = 6
_EXEMPLARS_PER_ROUND = 64
#: A row is odd if it is more so than all but this share of the sample.
_ODD_SHARE = 0.01
#: A group with so many fitted samples needs no more. An exemplar must have its share of them near
#: it in the sample, and at least a few: the last of them no odder than is typical plus this.
_ENOUGH_FITTED = 50
_LEAST_COMPANY = 3
_LONELY = 2.0
_TILE_ROWS = 1024
_NOT_ODD = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Coverage:
    """Exemplars of the common kinds of sample, and how near others usually are to them."""

    preprocessing: Preprocessing
    exemplars: Anchors
    #: The `usual_nearness` of the highest cosines.
    usual: np.ndarray
    least_oddness: float = 0.0

    @classmethod
    def of(cls, samples: PreparedViews, n_fitted: int) -> "Coverage":
        """Learn from some shuffled samples of a subset of `n_fitted`."""
        rows = np.arange(min(_RANDOM_EXEMPLARS, len(samples) // 4))
        nearest = _nearest(Anchors.of(samples[rows], rows), samples)
        for _ in range(_ROUNDS):
            oddness = cls._around(samples, rows, nearest)._oddness(nearest, samples.mask)
            oddness[rows] = -np.inf
            count = min(_EXEMPLARS_PER_ROUND, len(samples) // (4 * _ROUNDS))
            added = np.argsort(-oddness, kind="stable")[:count]
            nearest = np.maximum(nearest, _nearest(Anchors.of(samples[added], added), samples))
            rows = np.union1d(rows, added)

        # An exemplar from a rare group would hide that group, so each needs company in the sample.
        company = max(_LEAST_COMPANY, _ENOUGH_FITTED * len(samples) // n_fitted)
        everyone = Anchors.of(samples, np.arange(len(samples)))
        farthest = _nearest(everyone, samples[rows], company + 1)
        loneliness = cls._around(samples, rows, nearest)._oddness(farthest, samples.mask[rows])
        rows = rows[loneliness <= np.median(loneliness) + _LONELY]

        nearest = _nearest(Anchors.of(samples[rows], rows), samples)
        found = cls._around(samples, rows, nearest)
        oddness = np.delete(found._oddness(nearest, samples.mask), rows)
        return replace(found, least_oddness=float(np.quantile(oddness, 1 - _ODD_SHARE)))

    @classmethod
    def _around(cls, samples: PreparedViews, rows: np.ndarray, nearest: np.ndarray) -> "Coverage":
        """Return the coverage by some rows, to which all have these `_nearest` cosines."""
        mask = samples.mask.copy()
        mask[rows] = False
        exemplars = Anchors.of(samples[rows], rows)
        return cls(samples.preprocessing, exemplars, usual_nearness(nearest, mask))

    def priority(self, block: Block) -> np.ndarray:
        """Return a key per row of a block, lowest for the oddest and equal only for repeats."""
        used = self.preprocessing.views
        keys = np.full(len(block.mask), _NOT_ODD)
        rows = np.flatnonzero(block.mask[:, used].any(axis=1))
        for start in range(0, len(rows), _TILE_ROWS):
            some = rows[start : start + _TILE_ROWS]
            samples = self.preprocessing.apply(block.take(some, used))
            oddness = self._oddness(_nearest(self.exemplars, samples), samples.mask)
            is_odd = oddness > self.least_oddness
            rank = (2**31 / (1 + oddness[is_odd] - self.least_oddness)).astype(np.uint64)
            ties = seeded_priority(samples.hashes[is_odd], 0) >> np.uint64(32)
            keys[some[is_odd]] = rank << np.uint64(32) | ties
        return keys

    def _oddness(self, nearest: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return oddness_of(nearest, mask, self.preprocessing.view_weights, self.usual).round(4)


def with_odd_rows(
    blocks: InputBlocks, scan: InputScan, sample: FitSample, most: int
) -> tuple[InputScan, FitSample]:
    """Return the scan and the sample with up to `most` odd rows of the input besides."""
    shape = sample.shape
    # Where every fitted row is an anchor, the fit is too small to take more.
    if not most or shape.n >= sample.n_distinct or shape.m == shape.n:
        return scan, sample
    find = partial(_odd_rows, blocks, scan, sample, most)
    odd = sample.engine.checkpoint("odd rows", ScannedRows, find)
    larger = scan.including(odd)

    def moved(rows: np.ndarray) -> np.ndarray:
        return larger.rows_of(scan.input_rows(rows))

    rows = np.sort(np.concatenate([moved(sample.rows), larger.rows_of(odd.row)]))
    indices = np.full((2, len(rows)), -1, np.int32)
    places = np.searchsorted(rows, moved(sample.rows))
    indices[:, places] = [sample.anchor_index, sample.subsample_index]
    return larger, replace(
        sample,
        scan=larger.only(sample.preprocessing.views),
        shape=replace(shape, n=len(rows), n_input=len(larger.mask)),
        anchors=replace(sample.anchors, rows=moved(sample.anchors.rows)),
        rows=rows,
        anchor_index=indices[0],
        subsample_index=indices[1],
        odd_rows=np.searchsorted(rows, larger.rows_of(odd.row)),
    )


def _odd_rows(blocks: InputBlocks, scan: InputScan, sample: FitSample, most: int) -> ScannedRows:
    """Return the oddest rows that are not fitted already, with one of any near-duplicates."""
    engine = sample.engine
    learned = sample.preprocessing
    some = sample.rows[sample.subsample[: sample.shape.sample_rows]]
    coverage = Coverage.of(learned.apply(sample.scan.read(engine, some)), sample.shape.n)
    odd = lowest_rows(engine, blocks, "finding odd rows", coverage.priority, most)
    larger = scan.including(odd).only(learned.views)
    rows = larger.rows_of(odd.row)
    hashes = learned.merged_hashes(larger.hashes(rows))
    is_new = place_of(hashes, sample.scan.hashes(sample.rows)) < 0
    if not is_new.any():
        return odd.take(np.flatnonzero(is_new))
    is_single = near_duplicates(sketch_rows(engine, larger, learned, rows[is_new])) < 0
    return odd.take(np.flatnonzero(is_new)[is_single])


def _nearest(exemplars: Anchors, samples: PreparedViews, rank: int = 1) -> np.ndarray:
    compare = [partial(exemplars.cosines, v=v) for v in range(len(samples.views))]
    return nearest_cosines(compare, samples, rank)
