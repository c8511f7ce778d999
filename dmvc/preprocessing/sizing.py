"""The sizes that follow from the data's shape, and the memory that every method needs for them."""

from dataclasses import dataclass

from dmvc.data.views import View, is_sparse, row_bytes
from dmvc.preprocessing.preparation import CENTRED, WIDEST_CENTRED

#: The rows that statistics, anchors and cluster centres are taken from, when there are more.
WATCHED_ROWS = 8192
_SAMPLE_BYTES = 2**27
_CALIBRATING_ROWS, _CALIBRATING_CELLS = 800, 2**23
#: The driver's own arrays per input row (hashes, orders, labels), and more per row and view.
_DRIVER_ROW_BYTES, _DRIVER_VIEW_BYTES = 72, 20


@dataclass(frozen=True)
class Sampling:
    """The parameters that say which rows a method works on, and how it prepares them."""

    n_clusters: int
    #: A number, or None for every sample.
    n_anchors: int | None
    #: With up to this many distinct samples, every one is a column whatever `n_anchors` says.
    all_up_to: int
    min_anchor_views: int
    max_fit_rows: int | None
    #: One of `PREPARATIONS` per view.
    preparations: list[str]
    max_features: int | None
    n_batches: int
    #: Whether to clip outlying cells, and fit repeated rows once.
    safeguards: bool
    seed: int
    #: Whether to learn each view's weight, and its metric, before any graph is built.
    weigh_views: bool = False
    learn_metric: bool = False


@dataclass(frozen=True)
class Shape:
    """A run's sizes."""

    n_input: int
    #: The rows that the solver works on.
    n: int
    m: int
    n_views: int
    n_clusters: int
    #: Bytes of one sample's views as they are read, and once they are prepared.
    raw_bytes: int
    prepared_bytes: int

    @property
    def watched(self) -> int:
        """The rows whose embedding the driver follows."""
        return min(self.n, max(WATCHED_ROWS, 8 * self.m))

    @property
    def sample(self) -> int:
        """The watched rows whose views the driver reads: fewer when the views are wide."""
        return min(self.watched, max(_SAMPLE_BYTES // self.raw_bytes, 2 * self.m))

    @property
    def calibrating(self) -> int:
        """The rows of the sample whose every pair is compared, to learn weights and metrics."""
        return min(self.sample, _CALIBRATING_ROWS, int((_CALIBRATING_CELLS / self.n_views) ** 0.5))

    @property
    def reading_bytes(self) -> int:
        """A task's peak per row while it reads and prepares views."""
        return 3 * self.raw_bytes + 3 * self.prepared_bytes

    @property
    def column_bytes(self) -> int:
        """The prepared views of the columns, which every process holds."""
        return self.m * self.prepared_bytes

    @property
    def census_bytes(self) -> int:
        """What the driver holds for all input rows."""
        return self.n_input * (_DRIVER_ROW_BYTES + _DRIVER_VIEW_BYTES * self.n_views)

    @property
    def driver_bytes(self) -> int:
        """What the driver holds for the census and for its sample."""
        return self.census_bytes + self.sample * (self.raw_bytes + 2 * self.prepared_bytes)


def shape_of(views: list[View], sampling: Sampling, n_distinct: int | None = None) -> Shape:
    """Return a run's sizes. Before the census, every row is taken to be distinct."""
    n_input = views[0].shape[0]
    n = min(n_distinct or n_input, sampling.max_fit_rows or n_input)
    m = n if n <= sampling.all_up_to else min(sampling.n_anchors or n, n)
    prepared = sum(
        _prepared_bytes(view, kind, sampling.max_features)
        for view, kind in zip(views, sampling.preparations, strict=True)
    )
    return Shape(
        n_input, n, m, len(views), sampling.n_clusters, sum(map(row_bytes, views)), prepared
    )


def _prepared_bytes(view: View, kind: str, max_features: int | None) -> int:
    width = min(view.shape[1], max_features or view.shape[1]) + 1
    if not is_sparse(view) or kind in CENTRED:
        return 8 * width
    return max(row_bytes(view), 8 * width if kind == "auto" and width <= WIDEST_CENTRED else 0)
