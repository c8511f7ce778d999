"""The sizes that follow from the data's shape, and the memory that every method needs for them."""

from dataclasses import dataclass, field, replace

from dmvc.data.views import View, is_sparse, row_bytes
from dmvc.preprocessing.kinds import CENTRED, EMBEDDINGS, PAIRWISE, REDUCED, WIDEST_CENTRED
from dmvc.preprocessing.reduction import N_COMPONENTS
from dmvc.runtime.planning import Needs
from dmvc.runtime.serialization import stored_as

#: Up to this many samples, the graph method compares every pair.
MOST_EXACT_ROWS = 5000
#: Past that, this many samples show what is unlike the fit.
INDEX_ANCHORS = 1024
#: Up to this many samples, every one is an anchor of TCGL.
MOST_ANCHORS = 3000
#: With no number of clusters given, things are sized as if there were this many.
USUAL_CLUSTERS = 8

#: The rows that statistics, anchors and cluster centres are taken from, when there are more.
SUBSAMPLE_ROWS = 8192
_SAMPLE_BYTES = 2**27
_CALIBRATION_ROWS = 800
_CALIBRATION_CELLS = 2**23
#: The driver's own arrays per input row (hashes, orders, labels), and more per row and view.
_DRIVER_ROW_BYTES = 72
_DRIVER_VIEW_BYTES = 20
#: Of a graph it holds a few copies of the links, and of 60 coordinates for each sample.
_GRAPH_LINK_BYTES = 40
_GRAPH_NODE_BYTES = 1600


@dataclass(frozen=True)
class Sampling:
    """The parameters that say which rows a method works on, and how it prepares them."""

    #: One of `PREPARATIONS` per view.
    preparations: list[str]
    max_features: list[int | None]
    n_batches: int
    seed: int
    n_clusters: int = 2
    #: A number, or None for every sample.
    n_anchors: int | None = 1024
    #: With up to this many distinct samples, every one is an anchor whatever `n_anchors` says.
    all_up_to: int = MOST_ANCHORS
    min_anchor_views: int = 1
    max_fit_rows: int | None = None
    #: Of the rows past that, so many that are unlike the fitted ones may be fitted too.
    most_odd_rows: int = 0
    #: Whether to clip outlying cells, and fit repeated rows once.
    safeguards: bool = True
    #: Whether to learn each view's weight, and its metric, before any graph is built.
    weigh_views: bool = True
    learn_metric: bool = True


@stored_as("n_input n m n_views n_clusters raw_bytes prepared_bytes widths graph_bytes")
@dataclass(frozen=True)
class Shape:
    """A run's sizes."""

    n_input: int
    #: The rows that the solver works on.
    n: int
    #: The anchors.
    m: int
    n_views: int
    n_clusters: int
    #: Bytes of one sample's views as they are read, and once they are prepared.
    raw_bytes: int
    prepared_bytes: int
    #: The most columns that each prepared view has.
    widths: list[int] = field(default_factory=list)
    #: What the driver needs to find the coordinates of the views that are graphs.
    graph_bytes: int = 0

    def projected(self, widths: dict[int, int]) -> "Shape":
        """Return the sizes once the dense views at some places are projected to these widths."""
        spared = sum(8 * (self.widths[v] - width) for v, width in widths.items())
        shorter = [widths.get(v, width) for v, width in enumerate(self.widths)]
        return replace(self, prepared_bytes=self.prepared_bytes - spared, widths=shorter)

    @property
    def subsample_rows(self) -> int:
        """The rows whose embedding the driver follows, and runs k-means on."""
        return min(self.n, max(SUBSAMPLE_ROWS, 8 * self.m))

    @property
    def sample_rows(self) -> int:
        """The first of those, whose views the driver reads: fewer when the views are wide."""
        return min(self.subsample_rows, max(_SAMPLE_BYTES // self.raw_bytes, 2 * self.m))

    @property
    def calibration_bytes(self) -> int:
        """The driver's peak while it learns the views' weights and metrics."""
        return (4 * self.n_views + 24) * min(self.sample_rows, calibration_rows(self.n_views)) ** 2

    @property
    def reading_bytes(self) -> int:
        """A task's peak per row while it reads and prepares views."""
        return 3 * self.raw_bytes + 3 * self.prepared_bytes

    @property
    def anchor_bytes(self) -> int:
        """The prepared views of the anchors, which every process holds."""
        return self.m * self.prepared_bytes

    @property
    def completed_anchor_bytes(self) -> int:
        """The same with what completes views: the anchors by row, and with their estimates."""
        return (3 if self.n_views > 1 else 1) * self.anchor_bytes

    @property
    def scan_bytes(self) -> int:
        """What the driver holds for all input rows."""
        return self.n_input * (_DRIVER_ROW_BYTES + _DRIVER_VIEW_BYTES * self.n_views)

    @property
    def prepared_sample_bytes(self) -> int:
        """The driver's room for its prepared sample, which learning a reduction uses first."""
        return 2 * self.sample_rows * self.prepared_bytes

    @property
    def driver_bytes(self) -> int:
        """What the driver holds for the input scan and for its sample."""
        sample = self.sample_rows * self.raw_bytes + self.prepared_sample_bytes
        return self.scan_bytes + sample + self.graph_bytes

    def in_memory_needs(self) -> Needs:
        """Predict the bytes of a method that holds its rows, and compares others with them all."""
        held = self.n * self.prepared_bytes
        similarities = self.n * (16 + 8 * self.n_views)
        return Needs(
            n_rows=self.n_input,
            per_row=self.reading_bytes + similarities,
            per_task=0,
            shared=held,
            driver=self.driver_bytes
            + self.n * self.reading_bytes
            + max(self.calibration_bytes, 128 * similarities),
            state=self.n_input * 8 * (self.n_clusters + 2),
            advice="lower max_fit_rows",
        )


def calibration_rows(n_views: int) -> int:
    """Return how many rows have their every pair compared, to learn weights and metrics."""
    return min(_CALIBRATION_ROWS, int((_CALIBRATION_CELLS / n_views) ** 0.5))


def shape_of(views: list[View], sampling: Sampling, n_distinct: int | None = None) -> Shape:
    """Return a run's sizes. Before the input scan, every row is taken to be distinct."""
    n_input = views[0].shape[0]
    n = min(n_distinct or n_input, sampling.max_fit_rows or n_input)
    m = n if n <= sampling.all_up_to else min(sampling.n_anchors or n, n)
    prepared = sum(
        _prepared_bytes(view, kind, limit)
        for view, kind, limit in zip(
            views, sampling.preparations, sampling.max_features, strict=True
        )
    )
    raw = sum(map(row_bytes, views))
    widths = list(map(_width, views, sampling.preparations, sampling.max_features))
    graphs = sum(
        _GRAPH_LINK_BYTES * view.nnz + _GRAPH_NODE_BYTES * max(view.shape)
        for view, kind in zip(views, sampling.preparations, strict=True)
        if is_graph(view, kind)
    )
    return Shape(n_input, n, m, len(views), sampling.n_clusters, raw, prepared, widths, graphs)


def is_graph(view: View, kind: str) -> bool:
    """Tell whether the driver reads all of a view, since a sample of its rows has too few links."""
    return kind in PAIRWISE and is_sparse(view)


def _width(view: View, kind: str, max_features: int | None) -> int:
    columns = min(view.shape[1], max_features or view.shape[1])
    return (8 * columns if kind == "bits" else columns) + 1


def _prepared_bytes(view: View, kind: str, max_features: int | None) -> int:
    width = _width(view, kind, max_features)
    # What "auto" picks is not known yet, and naming its pick must not change the sample's size.
    kind = "auto" if kind in REDUCED else kind
    if (
        not is_sparse(view)
        or kind in (*CENTRED, *EMBEDDINGS)
        or (kind == "auto" and width <= WIDEST_CENTRED)
    ):
        return max(8 * width, row_bytes(view) * (is_sparse(view) and kind == "auto"))
    return max(row_bytes(view), 8 * (N_COMPONENTS + 1) * (kind == "auto"))
