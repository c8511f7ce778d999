"""Merge the pieces of a graph into a tree, two at a time.

The pair that is merged next has the highest

    linkage(a, b) = W_ab / (vol_a vol_b)^power.

Power 1 compares their links with those of chance, so a small group that is apart stays so until the
end. It halves a large round cluster before it parts two small linked ones, though. Power 2/3 keeps
a large cluster whole, which suits cell types, and lets one cluster take too much of other data.
"""

import heapq
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy

from dmvc.compiled import kernel
from dmvc.data.views import csr_parts
from dmvc.partition.communities import contract, louvain, renumbered
from dmvc.runtime.serialization import stored_as

#: The linkage's power for each value of ``cluster_sizes``.
POWERS = {"even": 1.0, "uneven": 2 / 3}

#: Pieces are found at a resolution of one for every so many samples, within these bounds.
_SAMPLES_PER_RESOLUTION = 30
_RESOLUTIONS = (16, 48)
#: With many clusters it is this many times their number, so that few pieces mix two.
_RESOLUTION_PER_CLUSTER = 1.5
_QUICK_RESOLUTION = 450
#: In the score of a cut, how much the links that it cuts count against the detail that it gives.
AGREEMENT_POWER = 3
#: A group is rare if it has under this share of the volume, and keeps this share of its links.
_RARE_VOLUME = 0.005
RARE_COHESION = 0.75
_LARGEST_SCRAP = 15


@stored_as("pairs links volumes inside heights")
@dataclass(frozen=True)
class Dendrogram:
    """The merges of p pieces, in their order. A cluster goes by the number of one of its pieces."""

    #: (p - 1, 2): the cluster that grows, and the one that it takes.
    pairs: np.ndarray
    #: (p - 1,): the weight between the two.
    links: np.ndarray
    #: (p,): each piece's volume, and the weight inside it.
    volumes: np.ndarray
    inside: np.ndarray
    #: The last merges can be of unlinked branches, by their distances. These are those, falling.
    heights: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.volumes)

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return each piece's cluster once only `n_clusters` are left."""
        a, b = self.pairs[: max(len(self) - n_clusters, 0)].T
        joined = sparse.coo_array((np.ones(len(a)), (a, b)), (len(self), len(self)))
        return connected_components(joined, directed=False)[1]

    def sides(self, amounts: np.ndarray, gains: np.ndarray | None = None) -> np.ndarray:
        """Return (p - 1, 2): the sums of an amount per piece over the two sides of each merge.

        A merge adds its entry of `gains` to the sum.
        """
        totals = amounts.tolist()
        gains = np.zeros(len(self.pairs)) if gains is None else gains
        sums = []
        for (a, b), gain in zip(self.pairs.tolist(), gains.tolist(), strict=True):
            sums.append((totals[a], totals[b]))
            totals[a] += totals[b] + gain
        return np.array(sums, float).reshape(-1, 2)

    def jumps(self) -> np.ndarray:
        """Return, for each cut from the coarsest on, the next split's linkage over the last one's.

        Linkages are in units of chance. A hundredth is added, since less is as good as none.
        """
        sizes = np.maximum(self.sides(self.volumes).prod(axis=1), 1e-30)
        linkages = np.maximum.accumulate((self.links * self.volumes.sum() / sizes)[::-1]) + 0.01
        jumps = np.r_[1, linkages[1:] / linkages[:-1], 1][: len(self)]
        squares = np.maximum(self.heights**2, 1e-12)
        jumps[1 : len(squares)] = squares[:-1] / squares[1:]
        return jumps

    def measures(self) -> "Measures":
        """Return the measures of every cut. Entry k - 1 is of the cut into k clusters."""
        total = max(self.volumes.sum(), 1e-30)
        shares = self.volumes / total
        a, b = self.sides(shares).T

        def running(first: float, steps: np.ndarray) -> np.ndarray:
            return np.cumsum(np.r_[first, steps])[::-1]

        lost_entropy = xlogy(a + b, a + b) - xlogy(a, a) - xlogy(b, b)
        return Measures(
            entropy=running(-xlogy(shares, shares).sum(), -lost_entropy),
            inside=running(self.inside.sum() / total, 2 * self.links / total),
            chance=running(shares @ shares, 2 * a * b),
        )


@dataclass(frozen=True)
class Measures:
    """How well some partitions of a graph hold together, with an entry for each."""

    #: Of the clusters' shares of the volume, in nats.
    entropy: np.ndarray
    #: The share of the weight that lies inside clusters, and the share that chance would give.
    inside: np.ndarray
    chance: np.ndarray

    @classmethod
    def of(cls, W: sparse.csr_array, labels: np.ndarray) -> "Measures":
        """Measure one partition."""
        volumes, inside = np.zeros((2, labels.max() + 1))
        _add_volumes(csr_parts(W), labels.astype(np.int32, copy=False), volumes, inside)
        shares = volumes / volumes.sum()
        return cls(-xlogy(shares, shares).sum(), inside.sum() / volumes.sum(), shares @ shares)

    @property
    def modularity(self) -> np.ndarray:
        """Newman's modularity."""
        return self.inside - self.chance

    @property
    def agreement(self) -> np.ndarray:
        """The modularity over its maximum for clusters of these sizes, from 0 to 1."""
        return np.clip(self.modularity / np.maximum(1 - self.chance, 1e-9), 0, 1)

    @property
    def score(self) -> np.ndarray:
        """The entropy times the cube of the agreement.

        Modularity alone hardly rises past ten clusters, and so never finds a hundred.
        """
        return np.maximum(self.entropy, 0) * self.agreement**AGREEMENT_POWER


@kernel
def _add_volumes(W: tuple, labels: np.ndarray, volumes: np.ndarray, inside: np.ndarray) -> None:
    indptr, indices, values = W
    for i in range(len(labels)):
        degree = kept = 0.0
        for at in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            degree += values[at]
            kept += values[at] * (labels[np.uint32(indices[at])] == labels[i])
        volumes[labels[i]] += degree
        inside[labels[i]] += kept


def smallest_volume(n_samples: float, n_clusters: int) -> float:
    """Return the volume under which a group is not worth a cluster: 4% of a mean one."""
    return float(np.clip(0.04 * n_samples / n_clusters, 2, _LARGEST_SCRAP))


def find_pieces(
    W: sparse.csr_array, n_clusters: int, within: np.ndarray | None = None
) -> np.ndarray:
    """Return each node's piece: a small community, which crosses none of the clusters `within`.

    There are at least `n_clusters` pieces, if there are as many nodes.
    """
    resolution = np.clip(W.sum() / _SAMPLES_PER_RESOLUTION, *_RESOLUTIONS)
    resolution = max(resolution, _RESOLUTION_PER_CLUSTER * n_clusters)
    if within is not None:
        return _without_whole_groups(W, louvain(_inside(W, within), resolution))
    # Very many pieces take long to merge, so half of the number of clusters is tried first.
    for tried in (max(_QUICK_RESOLUTION, n_clusters / 2), resolution):
        pieces = louvain(W, min(tried, resolution))
        if pieces.max() + 1 >= n_clusters:
            return _without_whole_groups(W, pieces)
    return np.arange(W.shape[0], dtype=np.int32)


def _without_whole_groups(W: sparse.csr_array, pieces: np.ndarray) -> np.ndarray:
    """Give a piece of its own to each node of a coarsened graph that keeps its links to itself."""
    is_whole = W.diagonal() > np.maximum(RARE_COHESION * W.sum(axis=1), _LARGEST_SCRAP)
    return renumbered(np.where(is_whole, len(pieces) + np.arange(len(pieces)), pieces))


def agglomerate(
    G: sparse.csr_array, power: float, smallest: float, within: np.ndarray | None = None
) -> Dendrogram:
    """Merge the p nodes of a symmetric graph G into one.

    Nodes with a volume under `smallest` go first, so that scraps take no cluster of their own.
    With `within`, which has a cluster for each node, those clusters are whole before any two merge.
    """
    volumes = G.sum(axis=1)
    if within is None:
        merges = _Merger(G, volumes, power, smallest, np.zeros(len(volumes), int)).run()
    else:
        within = renumbered(within)
        merges = _Merger(_inside(G, within), volumes, power, smallest, within).run()
        roots = np.setdiff1d(np.arange(len(volumes)), [taken for _, taken, _ in merges])
        roots = roots[np.argsort(within[roots])]
        above = agglomerate(contract(G, within), power, smallest)
        merges += zip(*roots[above.pairs.T], above.links, strict=True)
    table = np.array(merges, float).reshape(-1, 3)
    return Dendrogram(table[:, :2].astype(np.int32), table[:, 2], volumes, G.diagonal())


def _inside(W: sparse.csr_array, labels: np.ndarray) -> sparse.csr_array:
    """Return the graph without its links between clusters."""
    is_inside = np.repeat(labels, np.diff(W.indptr)) == labels[W.indices]
    inside = sparse.csr_array((W.data * is_inside, W.indices, W.indptr), W.shape, copy=True)
    inside.eliminate_zeros()
    return inside


class _Merger:
    """Merges the nodes of each group greedily. A heap has every node's best partner."""

    def __init__(
        self,
        G: sparse.csr_array,
        volumes: np.ndarray,
        power: float,
        smallest: float,
        groups: np.ndarray,
    ) -> None:
        self.power = power
        self.smallest = smallest
        self.groups = groups.tolist()
        self.volumes = np.maximum(volumes, 1e-30).tolist()
        self.inside = G.diagonal().tolist()
        self.total = sum(self.volumes)
        self.scales = [volume**-power for volume in self.volumes]
        self.rare = set(filter(self._is_rare, range(len(volumes))))
        #: How many merges had been made when each node last changed.
        self.changed = [0] * len(volumes)
        self.links: dict[int, dict[int, float]] = {}
        #: The first merges, which took in the nodes that were too small.
        self.n_early = 0
        self.merges: list[tuple[int, int, float]] = []
        for node, (start, stop) in enumerate(zip(G.indptr, G.indptr[1:], strict=False)):
            entries = zip(G.indices[start:stop].tolist(), G.data[start:stop].tolist(), strict=True)
            self.links[node] = {other: weight for other, weight in entries if other != node}

    def run(self) -> list[tuple[int, int, float]]:
        heap = [self._offer(node) for node in self.links]
        heapq.heapify(heap)
        while heap:
            *_, node, partner, when = heapq.heappop(heap)
            # A node that has grown since has made a new offer.
            if node not in self.links or self.changed[node] > when or partner < 0:
                continue
            if self.changed[partner] <= when:
                is_scrap = self.volumes[node] < self.smallest
                node = self._merge(node, partner)
                if is_scrap:
                    self.n_early = len(self.merges)
            heapq.heappush(heap, self._offer(node))
        self._merge_unlinked()
        return self.merges

    def _offer(self, node: int) -> tuple[bool, float, int, int, int]:
        """Return what orders a node's best merge, the node, its partner or -1, and the time."""
        links = self.links[node]
        scales = self.scales
        offers = {other: weight * scales[other] for other, weight in links.items()}
        # One stray link between two rare groups, or from a very rare one, is far above chance, and
        # would join them before the halves of a large cluster. So the larger counts as a tenth.
        is_rare = node in self.rare
        for other in links if is_rare else self.rare.intersection(links):
            smaller, larger = sorted((node, other), key=self.volumes.__getitem__)
            is_very_rare = self.volumes[smaller] < _RARE_VOLUME / 10 * self.total
            if smaller in self.rare and (is_very_rare or larger in self.rare):
                offers[other] *= min(10 * self.volumes[larger] / self.total, 1) ** self.power
        partner = max(offers, key=offers.__getitem__, default=-1)
        linkage = offers.get(partner, 0.0) * scales[node]
        return self.volumes[node] >= self.smallest, -linkage, node, partner, len(self.merges)

    def _is_rare(self, node: int) -> bool:
        volume = self.volumes[node]
        is_small = self.smallest <= volume < _RARE_VOLUME * self.total
        return is_small and self.inside[node] > RARE_COHESION * volume

    def _merge(self, a: int, b: int) -> int:
        if self.volumes[a] < self.volumes[b]:
            return self._merge(b, a)
        kept = self.links[a]
        taken = self.links.pop(b)
        taken.pop(a, None)
        between = kept.pop(b, 0.0)
        self.merges.append((a, b, between))
        self.inside[a] += self.inside[b] + 2 * between
        for other, weight in taken.items():
            kept[other] = self.links[other][a] = kept.get(other, 0.0) + weight
            del self.links[other][b]
        self.volumes[a] += self.volumes[b]
        self.scales[a] = self.volumes[a] ** -self.power
        self.changed[a] = self.changed[b] = len(self.merges)
        self.rare.difference_update((a, b))
        if self._is_rare(a):
            self.rare.add(a)
        return a

    def _merge_unlinked(self) -> None:
        """Join what no link joins: scraps to the largest, before all else, then by rising size."""
        members: dict[int, list[int]] = {}
        for node in sorted(self.links, key=self.volumes.__getitem__):
            members.setdefault(self.groups[node], []).append(node)
        scraps = []
        for nodes in members.values():
            *others, largest = nodes
            heap = [(self.volumes[largest], largest)]
            for node in others:
                if self.volumes[node] < self.smallest:
                    scraps.append((largest, node, 0.0))
                else:
                    heapq.heappush(heap, (self.volumes[node], node))
            while len(heap) > 1:
                small = heapq.heappop(heap)
                large = heapq.heappop(heap)
                self.merges.append((large[1], small[1], 0.0))
                heapq.heappush(heap, (large[0] + small[0], large[1]))
        # A scrap's own merges came first, and the node that stands for the largest is still there.
        self.merges[self.n_early : self.n_early] = scraps
