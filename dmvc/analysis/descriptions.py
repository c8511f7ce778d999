"""What each cluster is, at every level: its place in the tree, its name and its exemplars."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from dmvc.analysis.associations import is_technical
from dmvc.analysis.markers import in_turns, is_clear
from dmvc.analysis.subset import Subset, prepared_view, spread_sample, used_views
from dmvc.data.encoding import as_text
from dmvc.data.views import Matrix, membership, to_dense
from dmvc.methods.base import MultiViewClustering
from dmvc.partition.assignment import neighbour_agreement

#: The columns that say which cluster of which level a row is about.
NODE = ["level", "cluster"]
N_EXEMPLARS = 5
_WORDS_IN_NAME = 3
#: Names are read from about this many samples, and from the start of each one's text.
_NAMED_ROWS = 30_000
_READ_CHARACTERS = 1000
_CELLS_AT_ONCE = 2**20
#: A category names a cluster if at least half of it has it, and at most this share of that outside.
_MOST_OUTSIDE = 0.6

# Chinese and Japanese have no spaces, so there every pair of characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{2,}}|(?=[{_UNSPACED}]{{2}})")
#: Cell Ranger's panels end every antibody's name so, which would fill half of a cluster's name.
_ANTIBODY_BRAND = r"_TotalSeq[A-D]?$"
#: Words that only hold an English sentence together. Longer lists drop "bill", "name" and "call".
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """about all also am an and any are as at be been but by can could did do does don for from
        had has have he her his how if in into is it its just ll me my need of on or our please re
        she should so some than that the their them then there these they this to us ve want was
        we were what which will with would you your""",
    )
)


def texts_at(texts: pd.Series, rows: np.ndarray, length: int) -> list[str]:
    """Return the start of some rows' texts, with an empty one for an unknown cell."""
    return [as_text(cell)[:length] for cell in texts.iloc[rows]]


def tree_table(model: MultiViewClustering) -> pd.DataFrame:
    """Return each level's clusters, with their parents (-1 at the top), sizes and confidence."""
    placed = model.labels_ >= 0
    confidence = model.confidence_[placed]
    above = np.full(len(confidence), -1)
    tables = []
    for level in range(model.levels_.shape[1]):
        labels = np.asarray(model.levels_[placed, level])
        clusters, first, sizes = np.unique(labels, return_index=True, return_counts=True)
        columns = {
            "level": level,
            "cluster": clusters.astype(np.int64),
            "parent": above[first].astype(np.int64),
            "n_samples": sizes,
            "confidence": np.bincount(labels, confidence)[clusters] / sizes,
        }
        tables.append(pd.DataFrame(columns))
        above = labels
    return pd.concat(tables, ignore_index=True)


def view_table(model: MultiViewClustering, subset: Subset) -> pd.DataFrame:
    """Return each view's samples, preparation, weight and agreement with the clusters."""
    agreement = np.full(subset.data.n_views, np.nan)
    for v in used_views(model):
        present = subset.data.mask[:, v]
        if present.any():
            rows = prepared_view(model, subset.data, subset.batch, v)[present]
            agreement[v] = neighbour_agreement(rows.astype(np.float64), subset.labels[present])
    columns = {
        "view": model.view_names_,
        "n_observed": model.mask_.sum(axis=0),
        "preprocess": [kind or "ignored" for kind in model.preprocess_],
        "weight": model.view_weights_,
        "agreement": agreement,
    }
    return pd.DataFrame(columns)


def support_and_exemplars(
    model: MultiViewClustering, subset: Subset, texts: pd.Series | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return how far each view bears each cluster out, and the samples nearest its centres.

    A view's support is the share of the cluster's samples that, in this view alone, are nearer to
    the centre of the cluster's other samples than to that of any other cluster.
    """
    closeness = np.zeros(subset.levels.shape)
    tables = []
    for v in used_views(model):
        present = subset.data.mask[:, v]
        if not present.any():
            continue
        rows = prepared_view(model, subset.data, subset.batch, v)[present]
        for level, labels in enumerate(subset.levels.T):
            cosine, is_nearest = _against_centres(rows, labels[present])
            # A missing view adds nothing, so exemplars tend to have every view.
            closeness[present, level] += model.view_weights_[v] * np.nan_to_num(cosine)
            samples = pd.DataFrame({"cluster": labels, "share_observed": present})
            samples.loc[present, "support"] = np.where(np.isnan(cosine), np.nan, is_nearest)
            means = samples.groupby("cluster", as_index=False).mean()
            tables.append(means.assign(level=level, view=model.view_names_[v]))
    support = pd.concat(tables).sort_values(NODE, kind="stable", ignore_index=True)
    support = support[[*NODE, "view", "share_observed", "support"]]
    return support, _exemplars(subset, closeness, texts)


def _against_centres(rows: Matrix, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit row's cosine with its mates' centre (NaN alone), and if none is higher."""
    sizes = np.bincount(labels)
    sums = (membership(labels, len(sizes)) @ rows).astype(np.float32)
    squares = (sums * sums).sum(axis=1)
    own_squares = (rows * rows).sum(axis=1)
    cosine = np.empty(len(labels))
    is_nearest = np.empty(len(labels), bool)
    step = max(_CELLS_AT_ONCE // len(sizes), 1)
    for start in range(0, len(labels), step):
        span = slice(start, start + step)
        own = (np.arange(len(labels[span])), labels[span])
        products = to_dense(rows[span] @ sums.T)
        # With s the cluster's sum, the mates' is s - x, of squared length s's - 2 x's + x'x.
        length = squares[labels[span]] - 2 * products[own] + own_squares[span]
        cosine[span] = (products[own] - own_squares[span]) / np.sqrt(length.clip(1e-12))
        others = products / np.sqrt(squares.clip(1e-12))
        others[own] = -np.inf
        others[:, sizes == 0] = -np.inf
        is_nearest[span] = cosine[span] > others.max(axis=1) + 1e-6
    return np.where(sizes[labels] > 1, cosine, np.nan), is_nearest


def _exemplars(subset: Subset, closeness: np.ndarray, texts: pd.Series | None) -> pd.DataFrame:
    samples = pd.DataFrame({"row": subset.rows, "id": list(map(as_text, subset.data.ids))})
    if texts is not None:
        samples["text"] = texts_at(texts, subset.rows, _READ_CHARACTERS)
    tables = []
    for level, labels in enumerate(subset.levels.T):
        ranked = samples.assign(level=level, cluster=labels, closeness=closeness[:, level].round(5))
        ranked = ranked.iloc[subset.order].sort_values("closeness", ascending=False, kind="stable")
        if texts is not None:
            # Five copies of one text, or five empty ones, would show less than five others.
            is_dull = ranked.duplicated(["cluster", "text"]) | (ranked["text"] == "")
            ranked = ranked.iloc[np.argsort(is_dull.to_numpy(), kind="stable")]
        tables.append(ranked.groupby("cluster").head(N_EXEMPLARS))
    table = pd.concat(tables).sort_values(NODE, kind="stable", ignore_index=True)
    return table[[*NODE, *samples]]


def name_clusters(
    model: MultiViewClustering,
    tree: pd.DataFrame,
    markers: pd.DataFrame,
    texts: pd.Series | None = None,
    sheet: pd.DataFrame | None = None,
) -> list[str]:
    """Return a name for each row of the tree: from words, else markers, else the sheet."""
    rows, _ = spread_sample(model, _NAMED_ROWS)
    levels = np.asarray(model.levels_[rows])
    names = {} if sheet is None else _names_by_sheet(sheet.iloc[rows], levels)
    names |= _names_by_markers(markers)
    if texts is not None:
        names |= _names_by_words(texts_at(texts, rows, _READ_CHARACTERS), levels)
    nodes = tree[NODE].itertuples(index=False, name=None)
    return [names.get(node, f"cluster {node[1]}") for node in nodes]


def _names_by_words(texts: list[str], levels: np.ndarray) -> dict[tuple, str]:
    documents = list(map(_words, texts))
    if not any(documents):
        return {}
    counter = CountVectorizer(analyzer=list, binary=True)
    has_word = counter.fit_transform(documents)
    table = _enriched(has_word, counter.get_feature_names_out(), levels)
    # A word that tells a tenth as much as the best one is chance, or of a small part.
    table = table[table["score"] >= 0.1 * table.groupby(NODE)["score"].transform("max")]
    table = table.groupby(NODE).head(4 * _WORDS_IN_NAME)
    return table.groupby(NODE)["term"].agg(_without_repeats).to_dict()


def _words(text: str) -> list[str]:
    text = text.lower()
    words = (found[0] or text[found.start() : found.start() + 2] for found in _WORD.finditer(text))
    return [word for word in words if word not in _FUNCTION_WORDS and not word.isdecimal()]


def _without_repeats(words: Iterable[str]) -> str:
    """Join the first words, passing over forms of one that is there, as "cards" is of "card"."""
    kept: list[str] = []
    for word in words:
        if not any(word.startswith(other[:5]) or other.startswith(word[:5]) for other in kept):
            kept.append(word)
    return ", ".join(kept[:_WORDS_IN_NAME])


def _names_by_sheet(sheet: pd.DataFrame, levels: np.ndarray) -> dict[tuple, str]:
    categories = sheet.select_dtypes("category")
    table = enriched_values(categories[[c for c in categories if not is_technical(c)]], levels)
    return table.groupby(NODE).head(2).groupby(NODE)["term"].agg(", ".join).to_dict()


def enriched_values(categories: pd.DataFrame, levels: np.ndarray) -> pd.DataFrame:
    """Return the terms "column: value" that most of a cluster has, and far fewer outside it.

    The shares are of the samples for which the column is known.
    """
    tables = []
    for name, column in categories.items():
        codes, values = pd.factorize(column)
        known = codes >= 0
        if known.any():
            terms = np.array([f"{name}: {value}" for value in values], object)
            tables.append(_enriched(membership(codes[known], len(terms)).T, terms, levels[known]))
    if not tables:
        return pd.DataFrame(columns=[*NODE, "term", "inside", "outside"])
    table = pd.concat(tables).sort_values("score", ascending=False, kind="stable")
    return table[(table["inside"] >= 0.5) & (table["outside"] <= _MOST_OUTSIDE * table["inside"])]


def _enriched(has_term: Matrix, terms: np.ndarray, levels: np.ndarray) -> pd.DataFrame:
    """Return the terms that each cluster has more than the rest, the most telling first.

    With p and q the shares of samples inside and outside that have it, a term scores p ln(p / q).
    """
    has_term = sparse.csr_array(has_term)
    totals = has_term.sum(axis=0)
    tables = []
    for level, labels in enumerate(levels.T):
        sizes = np.bincount(labels)
        counts = (membership(labels, len(sizes)) @ has_term).tocoo()
        size = sizes[counts.row]
        inside = counts.data / size
        outside = (totals[counts.col] - counts.data + 0.5) / np.maximum(len(labels) - size, size)
        columns = {"cluster": counts.row, "term": terms[counts.col], "inside": inside}
        table = pd.DataFrame(columns).assign(level=level, outside=outside)
        table["score"] = inside * np.log(inside / outside)
        tables.append(table[(inside > outside) & (counts.data >= np.minimum(size, 2))])
    return pd.concat(tables).sort_values(["score", "term"], ascending=[False, True])


def _names_by_markers(markers: pd.DataFrame) -> dict[tuple, str]:
    """Name clusters by their clear markers that have names, taking from each view in turn."""
    is_named = ~markers["feature"].astype(str).str.isdecimal()
    table = in_turns(markers[is_clear(markers) & is_named], NODE)
    is_lower = table["direction"] == "lower"
    words = table["feature"].str.replace(_ANTIBODY_BRAND, "", regex=True)
    table = table.assign(word=words.mask(is_lower, "low " + words))
    table = table.drop_duplicates([*NODE, "word"]).groupby(NODE).head(_WORDS_IN_NAME)
    # "low A, B" would read as if B were low too.
    table = table.sort_values("direction", key=lambda each: each == "lower", kind="stable")
    return table.groupby(NODE)["word"].agg(", ".join).to_dict()
