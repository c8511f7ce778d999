"""Graph clustering's checked parameters, and the memory and disk that it needs."""

from dataclasses import dataclass

import numpy as np

from dmvc.graph.completion import donor_count
from dmvc.graph.neighbours import TILE_ROWS
from dmvc.graph.quantisers import PROJECTED_WIDTH, WIDEST_CODE
from dmvc.graph.sample_graph import cell_count, link_slots, shard_rows, training_rows
from dmvc.graph.stage import Linking
from dmvc.partition.coarsening import GROUP_LINKS, group_count
from dmvc.partition.cutting import MOST_SPECTRAL_CLUSTERS
from dmvc.preprocessing.sizing import Shape
from dmvc.runtime.planning import Needs

#: The embedding has twice this many dimensions at most, and two more.
EMBEDDED_CLUSTERS = 15
#: The polish learns from as many samples as this has room for, within these bounds.
_POLISH_BYTES = 2**26
_POLISHED_ROWS = (4096, 20_000)
_DONOR_BYTES = 2**25


@dataclass(frozen=True)
class Settings:
    """See `dmvc.GraphClustering`."""

    linking: Linking
    #: The numbers of clusters to choose from. None where the resolution or the graph decides.
    counts: list[int] | None
    resolution: float | None
    safeguards: bool
    cluster_sizes: str

    @property
    def most_clusters(self) -> int:
        """The number of clusters to size things for."""
        return max(self.linking.most_clusters, int(4 * (self.resolution or 0)))


def polished_rows(n_rows: int, code_width: int) -> int:
    """Return about how many samples of an index the polish learns from."""
    return min(n_rows, int(np.clip(_POLISH_BYTES // (4 * code_width), *_POLISHED_ROWS)))


def most_donors(shape: Shape) -> int:
    """Return how many samples complete the others for an index: fewer if they are wide."""
    return min(donor_count(shape.n), max(_DONOR_BYTES // shape.prepared_bytes, shape.m), shape.n)


def reference_rows(n_rows: int, n_clusters: int, code_bytes: int) -> int:
    """Return about how many fitted samples the model keeps."""
    return min(n_rows, max(int(np.clip(2**26 // code_bytes, 20_000, 65_536)), 12 * n_clusters))


def needs(shape: Shape, settings: Settings) -> Needs:
    """Predict the bytes that a run takes."""
    n = shape.n
    V = shape.n_views
    c = settings.most_clusters
    slots = link_slots(V, settings.linking.wide)
    F_row = 4 * (2 * EMBEDDED_CLUSTERS + 2)
    lists_row = 64 * V * settings.linking.wide
    result_row = 8 * slots + F_row + 4 * V + 8
    nodes = n if settings.linking.is_exact else group_count(n, c)
    partition = nodes * (100 * (slots if nodes == n else 2 * GROUP_LINKS) + 30 * F_row)
    # Eigenvectors, and later the polish's soft labels, are held a few times over.
    partition += min(nodes, _POLISHED_ROWS[1]) * 32 * min(c, MOST_SPECTRAL_CLUSTERS)
    if settings.linking.is_exact:
        per_row = 0
        per_task = TILE_ROWS * n * (16 + 4 * V)
        state = 0
        shared = n * F_row + shape.completed_anchor_bytes
        training = 0
    else:
        code = sum(2 * (w if w <= WIDEST_CODE else PROJECTED_WIDTH) + 12 for w in shape.widths)
        cells = cell_count(n, c)
        rows = shard_rows(n, code)
        per_row = 6 * code
        per_task = rows * (8 * code + lists_row + 800) + 4 * TILE_ROWS * 1024
        kept = reference_rows(n, c, code)
        state = n * 2 * (code + 192)
        shared = shape.anchor_bytes + (V > 1) * most_donors(shape) * 10 * code
        shared += (3 * cells + n // 64) * code + kept * (code + F_row + 16)
        shared += 20 * n + nodes * F_row
        training = training_rows(n, cells) * 8 * code + kept * 4 * code
        partition += polished_rows(n, code // 2) * (4 * code + 24 * slots + 512 * V)
    return Needs(
        n_rows=n,
        per_row=shape.reading_bytes + per_row + lists_row + 4 * result_row,
        per_task=per_task,
        shared=shared,
        driver=shape.driver_bytes + 40 * n + max(partition, training, shape.calibration_bytes),
        state=max(state, state // 2 + n * (8 * slots + result_row), 2 * shape.n_input * result_row),
        advice="use search='index'"
        if settings.linking.is_exact
        else "lower max_features or max_fit_rows",
    )
