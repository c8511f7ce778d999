"""Views of answers to a few questions, in which how common a combination is must count.

Nearly every combination of a few answers occurs, and each is fitted once. So the fitted samples
fill a lattice evenly, and their neighbours say nothing about clusters. The counts do. A latent
class model is fitted to them, in which the answers of class k are independent, with chances T_k:

    p(k | x)  is proportional to  share_k prod_q T_k[the answer to q].

A sample's indicators are then moved most of the way to what its classes expect, sum_k p(k | x) T_k.
That gathers the combinations around the common ones, where a neighbour graph can see them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax

from dmvc.data.views import Matrix, View, to_dense
from dmvc.preprocessing.columns import columns_at, varying_columns
from dmvc.preprocessing.hashing import hash_rows
from dmvc.runtime.serialization import stored_as

#: The classes are learned from a fair sample of this many rows, with their repeats.
COUNTED_ROWS = 8192

#: Unless the user says so, a column with more values is a measurement, and a view with more
#: answers in all has too many combinations for them to fill a lattice.
_MOST_VALUES = 12
_MOST_ANSWERS = 128
#: Wider views would take far more memory than was planned for their columns.
_MOST_DECLARED_ANSWERS = 1000
#: With a smaller share of repeats, the distinct rows show the density well enough.
_LEAST_REPEATS = 0.1
#: The part of a sample's own answers that stays. It orders the samples within a class.
_OWN_SHARE = 0.3
_MOST_CLASSES = 24
#: Each parameter must raise the log-likelihood by this: the criterion AIC3.
_PARAMETER_COST = 1.5
_STARTS = 4
#: Rounds of EM for every start, and more for the best.
_ROUNDS = (20, 80)


@stored_as("columns answers chances shares")
@dataclass(frozen=True)
class Questions:
    """A view's questions, and how each of the latent classes answers them."""

    #: The view's columns that vary.
    columns: np.ndarray
    #: Per question its answers, as rows of the values that its consecutive columns then have.
    answers: list[np.ndarray]
    #: Classes x all answers, and each class's share of the samples. All views share the classes.
    chances: np.ndarray
    shares: np.ndarray

    @property
    def sizes(self) -> list[int]:
        """The number of answers to each question."""
        return [len(each) for each in self.answers]

    def indicators(self, rows: Matrix) -> np.ndarray:
        """Return rows x all answers, with 1 for those given. An empty or unknown one is none."""
        values = to_dense(columns_at(rows, self.columns))
        ends = np.cumsum([each.shape[1] for each in self.answers])
        given = [
            hash_rows(cells, 0)[:, None] == hash_rows(answers, 0)
            for cells, answers in zip(np.hsplit(values, ends[:-1]), self.answers, strict=True)
        ]
        return np.hstack(given).astype(np.float64)

    def evidence(self, rows: Matrix) -> np.ndarray:
        """Return rows x classes: the log-likelihood of the answers."""
        return self.indicators(rows) @ np.log(self.chances).T

    def features(self, rows: Matrix, evidence: np.ndarray | None = None) -> np.ndarray:
        """Return the moved rows: their columns, from 0 to 1, their indicators, and p(k | x).

        The columns keep the order of coded answers. `evidence` may be that of all views together,
        and p(k | x) then tells apart the classes that answer alike in this one.
        """
        evidence = self.evidence(rows) if evidence is None else evidence
        classes = softmax(evidence + np.log(self.shares), axis=1)
        expected = classes @ self.chances
        given = self.indicators(rows)
        moved = expected + _OWN_SHARE * _per_question(given, self.sizes) * (given - expected)
        scaled = [(x - x.min(axis=0)) / np.ptp(x, axis=0).clip(1e-300) for x in self.answers]
        return np.hstack([moved @ block_diag(*scaled), moved, classes])


def may_be_categories(rows: View, kind: str, limit: int | None) -> bool:
    """Tell from its first rows whether a view, with its ``max_features``, may hold answers."""
    if kind != "auto":
        return kind == "categories"
    if rows.shape[1] > min(_MOST_ANSWERS, limit or _MOST_ANSWERS):
        return False
    return all(len(np.unique(column)) <= _MOST_VALUES + 1 for column in to_dense(rows[:64]).T)


def learn_questions(
    views: Sequence[Matrix], mask: np.ndarray, kinds: Sequence[str], repeats: float
) -> list[Questions | None]:
    """Return the questions of the views that `may_be_categories`, or None for those that are not.

    `views` and `mask` (rows, views) hold a fair sample with its repeats. Views whose kind is "auto"
    need latent classes, and enough `repeats`: the share of samples that equal an earlier one in
    all of these views.
    """
    found = {}
    for v, kind in enumerate(kinds):
        if kind != "auto" or repeats >= _LEAST_REPEATS:
            questions = _find_questions(views[v][mask[:, v]], kind != "auto")
            if questions:
                found[v] = questions
    learned: list[Questions | None] = [None] * len(views)
    if not found:
        return learned
    given = [each.indicators(views[v]) * mask[:, [v]] for v, each in found.items()]
    classes = _latent_classes(np.hstack(given), [n for each in found.values() for n in each.sizes])
    ends = np.cumsum([part.shape[1] for part in given])
    for v, chances in zip(found, np.hsplit(classes.chances, ends[:-1]), strict=True):
        if kinds[v] != "auto" or len(classes.shares) > 1:
            learned[v] = replace(found[v], chances=chances.copy(), shares=classes.shares)
    return learned


def _find_questions(rows: Matrix, is_declared: bool) -> Questions | None:
    """Return a view's questions, with one class, or None if they have too many answers.

    Consecutive columns of two values that are never both high are the indicators of one question.
    """
    columns = varying_columns(rows)
    if not 0 < len(columns) <= _MOST_DECLARED_ANSWERS:
        return None
    values = to_dense(columns_at(rows, columns)).astype(np.float64)
    starts = []
    is_taken = np.ones(len(values), bool)
    for at, column in enumerate(values.T):
        levels = np.unique(column[~np.isnan(column)])
        if len(levels) > _MOST_VALUES and not is_declared:
            return None
        is_high = column == levels[-1] if len(levels) == 2 else np.ones(len(values), bool)
        if (is_high & is_taken).any():
            starts.append(at)
            is_taken = is_high
        else:
            is_taken = is_taken | is_high
    parts = np.hsplit(values, starts[1:])
    answers = [np.unique(part[~np.isnan(part).any(axis=1)], axis=0) for part in parts]
    sizes = list(map(len, answers))
    if not min(sizes) or sum(sizes) > (_MOST_DECLARED_ANSWERS if is_declared else _MOST_ANSWERS):
        return None
    return Questions(columns, answers, 1 / np.repeat([sizes], sizes, axis=1), np.ones(1))


class _Classes(NamedTuple):
    chances: np.ndarray
    shares: np.ndarray
    #: The log-likelihood.
    fit: float


def _latent_classes(indicators: np.ndarray, sizes: list[int]) -> _Classes:
    """Add classes until two more in a row have not paid for their parameters."""
    H, counts = np.unique(indicators.astype(bool), axis=0, return_counts=True)
    H = H.astype(np.float64)
    cost = _PARAMETER_COST * (sum(sizes) - len(sizes) + 1)
    random = np.random.default_rng(0)
    best = _improved(_random_classes(1, sizes, random), H, counts, sizes, 1)
    for k in range(2, _MOST_CLASSES + 1):
        n_added = k - len(best.shares)
        if n_added > 2:
            break
        starts = [_random_classes(k, sizes, random) for _ in range(_STARTS)]
        tried = [_improved(each, H, counts, sizes, _ROUNDS[0]) for each in starts]
        found = _improved(max(tried, key=lambda each: each.fit), H, counts, sizes, _ROUNDS[1])
        if found.fit > best.fit + n_added * cost:
            best = found
    return best


def _random_classes(k: int, sizes: list[int], random: np.random.Generator) -> _Classes:
    weights = random.uniform(0.2, 1, (k, sum(sizes)))
    return _Classes(weights / _per_question(weights, sizes), np.full(k, 1 / k), -np.inf)


def _improved(
    classes: _Classes, H: np.ndarray, counts: np.ndarray, sizes: list[int], n_rounds: int
) -> _Classes:
    """Run EM on distinct rows of indicators H (n, answers), of which there are `counts` (n,)."""
    chances, shares, _ = classes
    for _ in range(n_rounds):
        members = softmax(np.log(chances) @ H.T + np.log(shares)[:, None], axis=0) * counts
        # Half a sample more for every answer and class keeps every chance above 0.
        totals = members @ H + 0.5
        chances = totals / _per_question(totals, sizes)
        shares = (members.sum(axis=1) + 0.5) / (counts.sum() + 0.5 * len(shares))
    fit = logsumexp(H @ np.log(chances).T + np.log(shares), axis=1) @ counts
    return _Classes(chances, shares, float(fit))


def _per_question(values: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return, in place of each answer's value, the sum over its question's answers."""
    starts = np.cumsum([0, *sizes[:-1]])
    return np.add.reduceat(values, starts, axis=1).repeat(sizes, axis=1)
