"""The clusters against what a sample sheet knows: cross-tables and tests."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score

from dmvc.data.categories import listed
from dmvc.data.cells import as_text, fold
from dmvc.data.join import refuse_repeats
from dmvc.errors import DataWarning, InputError
from dmvc.methods.diagnostics import MOST_PATTERN_INFORMATION

TEST_COLUMNS = ["column", "n_known", "test", "effect", "p_value", "p_adjusted"]
CROSS_COLUMNS = ["column", "value", "cluster", "count"]
MEDIAN_COLUMNS = ["column", "cluster", "n_known", "lower_quartile", "median", "upper_quartile"]

#: Text with more distinct values than this names samples rather than groups.
_MOST_LEVELS = 200
#: Whole numbers with up to this many distinct values are codes, such as a stage.
_MOST_CODES = 10
_PERMUTATIONS = 9999
_MOST_PERMUTED_CELLS = 1000
_TECHNICAL = re.compile(r"\b(batch|plate|lane|flow ?cell|run|site|cent(er|re)|platform|lab)\b")


def align_sheet(sheet: Any, ids: np.ndarray) -> pd.DataFrame:
    """Return a DataFrame's rows in the order of the samples, matched by its index."""
    if not isinstance(sheet, pd.DataFrame):
        raise InputError("sample_sheet must be a DataFrame; read one with dmvc.read_sample_sheet")
    sheet = sheet.set_axis(list(map(str, sheet.columns)), axis=1)
    if sheet.columns.has_duplicates:
        repeated = sheet.columns[sheet.columns.duplicated()][0]
        raise InputError(f"the sample sheet has two columns named {repeated!r}")
    if not np.array_equal(sheet.index, ids):
        keys, wanted = (np.array(list(map(as_text, each)), object) for each in (sheet.index, ids))
        refuse_repeats(keys, "the sample sheet")
        if (absent := pd.Index(keys).get_indexer(wanted) < 0).all():
            raise InputError(
                f"the sample sheet's index ({listed(keys[:3])} ...) holds none of the ids "
                f"({listed(wanted[:3])} ...); see DataFrame.set_index"
            )
        if absent.any():
            message = f"the sample sheet lacks {absent.sum():,} samples: {listed(wanted[absent])}"
            warnings.warn(message, DataWarning, stacklevel=3)
        sheet = sheet.set_axis(keys).reindex(wanted)
    return sheet.reset_index(drop=True)


def find_column(sheet: pd.DataFrame, name: str, purpose: str) -> str:
    """Return the sheet's own spelling of a column's name."""
    matches = [own for own in sheet if own == name] or [
        own for own in sheet if fold(own) == fold(name)
    ]
    if not matches:
        raise InputError(
            f"the sample sheet has no column {name!r} for {purpose}; it has {listed(sheet)}"
        )
    return matches[0]


def associate(
    labels: np.ndarray, sheet: pd.DataFrame, notes: list[str], doubts: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return a test per column, the cross-tables of categories, and the quartiles of numbers."""
    tests: list[tuple] = []
    counts: list[tuple] = []
    medians: list[tuple] = []
    untested = []
    for name in sheet:
        known = sheet[name].notna().to_numpy() & (labels >= 0)
        values, clusters = sheet[name][known], labels[known]
        technical = bool(_TECHNICAL.search(re.sub(r"[\d_.]", " ", fold(name))))
        n_levels = values.nunique()
        if n_levels < 2 or len(np.unique(clusters)) < 2:
            untested.append(name)
        elif _is_measurement(values, _MOST_LEVELS if technical else _MOST_CODES):
            groups = values.astype(float).groupby(clusters)
            result = stats.kruskal(*(group for _, group in groups))
            effect = np.sqrt(result.statistic / (len(values) - 1))
            tests.append((name, len(values), "Kruskal-Wallis", effect, result.pvalue))
            medians += [(name, k, len(g), *g.quantile([0.25, 0.5, 0.75])) for k, g in groups]
        elif n_levels > min(_MOST_LEVELS, max(0.8 * len(values), 2)):
            untested.append(name)
        else:
            codes, levels = pd.factorize(values, sort=True)
            (_, present), table = stats.contingency.crosstab(codes, clusters)
            tests.append((name, len(values), *_independence(table)))
            counts += [
                (name, as_text(levels[row]), present[at], count)
                for (row, at), count in np.ndenumerate(table)
            ]
            if technical:
                doubts += _batch_doubts(name, codes, clusters)
    if untested:
        notes.append(
            f"not tested, since they do not divide the samples into groups: {listed(untested)}"
        )
    tested = pd.DataFrame(tests, columns=TEST_COLUMNS[:-1])
    tested["p_adjusted"] = stats.false_discovery_control(tested["p_value"]) if tests else []
    return (
        tested.sort_values("p_value", kind="stable", ignore_index=True),
        pd.DataFrame(counts, columns=CROSS_COLUMNS),
        pd.DataFrame(medians, columns=MEDIAN_COLUMNS),
    )


def _is_measurement(values: pd.Series, most_codes: int) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    n_levels = values.nunique()
    return n_levels > min(most_codes, max(len(values) // 2, 2)) or not (values % 1 == 0).all()


def _independence(table: np.ndarray) -> tuple[str, float, float]:
    """Return the test's name, Cramer's V and the p-value."""
    result = stats.chi2_contingency(table, correction=False)
    effect = np.sqrt(result.statistic / table.sum() / (min(table.shape) - 1))
    expected = result.expected_freq
    # The chi-squared distribution misleads where cells expect fewer than five samples.
    if expected.min() >= 5 or table.size > _MOST_PERMUTED_CELLS:
        return "chi-squared", effect, result.pvalue
    shuffled = stats.random_table(table.sum(axis=1), table.sum(axis=0), seed=0).rvs(_PERMUTATIONS)
    statistics = ((shuffled - expected) ** 2 / expected).sum(axis=(1, 2))
    as_extreme = (statistics >= result.statistic * (1 - 1e-9)).sum()
    return "chi-squared, permuted", effect, (as_extreme + 1) / (_PERMUTATIONS + 1)


def _batch_doubts(name: str, codes: np.ndarray, clusters: np.ndarray) -> list[str]:
    information = adjusted_mutual_info_score(codes, clusters)
    doubt = (
        f"the clusters follow the sample sheet's column {name!r} (adjusted mutual information "
        f"{information:.2f}), so they may be a batch effect; --batch centres each batch"
    )
    return [doubt] if information > MOST_PATTERN_INFORMATION else []
