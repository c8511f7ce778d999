"""Tell single-cell assays from other views, for ``preprocess="auto"``.

A view's name says what it is, and readers name views after the feature types that a file declares.
Its values must bear the name out. Without such a name, only RNA is told by its values alone, and
the other views of the same cells then follow from it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmvc.data.views import View, is_sparse, row_bytes, rows_of
from dmvc.preprocessing.kinds import ASSAYS

_NAMES = {
    "rna": r"(s[cn]|m)?rna(seq)?|gex|genes?|transcriptome",
    "adt": r"adts?|antibod(y|ies)|cite(seq)?|abseq",
    "atac": r"(s[cn])?atac(seq)?|peaks?|chromatin|accessibility",
    "protein": r"prot(eins?)?",
}
_PROBED_ROWS = 1000
_PROBED_BYTES = 2**24
#: Fewer samples or features than this are reduced only if the view's name asks for it.
_FEWEST_CELLS = 500
_FEWEST_FEATURES = 128
_MOST_ANTIBODIES = 1000
#: The share of all counts in entries over ten times the median. RNA has 0.37 to 0.87 in four
#: public sets, and text up to 0.14.
_HEAVY_SHARE = 0.25


@dataclass(frozen=True)
class _Evidence:
    named: str | None
    width: int
    has_many_rows: bool
    is_large: bool
    zero_share: float
    is_signed: bool
    is_whole: bool
    largest: float
    has_abundant_features: bool

    @property
    def is_sparse(self) -> bool:
        return not self.is_signed and self.zero_share > 0.5

    @property
    def is_dense_counts(self) -> bool:
        return self.is_whole and not self.is_signed and self.largest > 20

    @property
    def looks_like_rna(self) -> bool:
        # Duplicate reads give peaks high counts too, but a cell has far fewer of its peaks.
        return self.is_large and self.has_abundant_features and 0.7 < self.zero_share < 0.995


def resolve_assays(
    views: Sequence[View], sizes: np.ndarray, names: Sequence[str], kinds: Sequence[str]
) -> list[str]:
    """Return the kinds, with "rna", "adt", "atac" or "scaled" for "auto" in views of cells.

    `views` hold a shuffled sample of each view's observed rows, of which there are `sizes`.
    "scaled" is a wide view of cells that is no longer counts.
    """
    if "auto" not in kinds:
        return list(kinds)
    told = any(kind in ASSAYS for kind in kinds)
    named = [_named(name) for name in names]
    if not (told or any(named) or any(map(_is_large, views, sizes))):
        return list(kinds)
    found = [_evidence(*each) for each in zip(views, sizes, named, strict=True)]
    are_cells = told or any(map(_of_cells, found))
    return [
        _assay(each) if are_cells and kind == "auto" else kind
        for each, kind in zip(found, kinds, strict=True)
    ]


def are_cells(kinds: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether views that were prepared as these kinds are of single cells.

    Components could be of anything, so they count only under an assay's name.
    """
    return any(
        kind in ASSAYS or (kind == "components" and _named(name) in ASSAYS)
        for kind, name in zip(kinds, names, strict=True)
    )


def _of_cells(view: _Evidence) -> bool:
    if view.named == "adt":
        return True
    if view.named == "protein":
        return view.has_many_rows and view.is_dense_counts and view.width <= _MOST_ANTIBODIES
    if view.named in ("rna", "atac"):
        # Bulk assays have these names too, but few samples and few zeros.
        return view.is_sparse and (view.is_large or view.zero_share > 0.7)
    return view.looks_like_rna


def _assay(view: _Evidence) -> str:
    if view.named in ("adt", "protein"):
        if view.is_whole and not view.is_signed and view.width > 2:
            return "adt"
    elif view.named and (view.is_sparse or view.is_dense_counts):
        return view.named
    elif view.is_sparse and view.is_large:
        return "rna" if view.looks_like_rna else "atac"
    elif view.is_dense_counts and view.width >= 5:
        return "adt" if view.width <= _MOST_ANTIBODIES else "rna"
    return "scaled" if view.is_large else "auto"


def _named(name: str) -> str | None:
    words = re.findall("[a-z]+", name.lower())
    named = [kind for kind, known in _NAMES.items() if any(re.fullmatch(known, w) for w in words)]
    return named[0] if len(named) == 1 or named == ["adt", "protein"] else None


def _is_large(view: View, size: int) -> bool:
    return size >= _FEWEST_CELLS and view.shape[1] > _FEWEST_FEATURES


def _evidence(view: View, size: int, named: str | None) -> _Evidence:
    n, width = view.shape
    # Made sparse, dense rows take several times their size. So they are fewer, and go by pieces.
    room = _PROBED_BYTES if is_sparse(view) else _PROBED_BYTES // 4
    count = min(n, _PROBED_ROWS, max(room // row_bytes(view), 50))
    pieces = np.array_split(np.arange(count), 1 + min(8 * count * row_bytes(view) // room, 7))
    rows = sparse.vstack([sparse.csr_array(rows_of(view, at)) for at in pieces], "csr", np.float64)
    rows.data[np.isnan(rows.data)] = 0
    rows.eliminate_zeros()
    is_signed = bool((rows.data < 0).any())
    is_whole = bool((rows.data == rows.data.round()).all())
    zero_share = 1 - rows.nnz / max(count * width, 1)
    counts = np.zeros(0)
    if zero_share > 0.5:
        counts = rows.data if is_whole else _counts_behind(rows)
    return _Evidence(
        named=named,
        width=width,
        has_many_rows=size >= _FEWEST_CELLS,
        is_large=_is_large(view, size),
        zero_share=zero_share,
        is_signed=is_signed,
        is_whole=is_whole,
        largest=float(rows.data.max(initial=0)),
        has_abundant_features=not is_signed
        and len(counts) > 0
        and counts[counts > 10 * np.median(counts)].sum() > _HEAVY_SHARE * counts.sum(),
    )


def _counts_behind(rows: sparse.csr_array) -> np.ndarray:
    """Return the counts that depth scaling and ln(1 + x) turn into these rows, or none.

    A row's least entry is a count of 1, so that its others are whole multiples of it.
    """
    if not rows.nnz or not 1e-6 < rows.data.min() <= rows.data.max() < 20:
        return np.zeros(0)
    values = np.expm1(rows.data)
    sizes = np.diff(rows.indptr)
    least = np.minimum.reduceat(values, rows.indptr[:-1][sizes > 0])
    counts = values / np.repeat(least, sizes[sizes > 0])
    return counts if np.mean(np.abs(counts - counts.round()) < 0.02) > 0.95 else np.zeros(0)
