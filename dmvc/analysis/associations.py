"""The clusters against the columns of a sample sheet: cross-tables, quartiles and tests."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score

from dmvc.analysis.significance import independence, kruskal_wallis
from dmvc.analysis.subset import Subset, column_bands
from dmvc.data.encoding import as_text, fold, listed
from dmvc.data.views import to_dense
from dmvc.errors import DataWarning, InputError
from dmvc.io.join import refuse_repeats
from dmvc.methods.diagnostics import MOST_PATTERN_INFORMATION

CROSS_COLUMNS = ["column", "value", "cluster", "count"]
MEDIAN_COLUMNS = ["column", "cluster", "n_known", "lower_quartile", "median", "upper_quartile"]

#: Text with more distinct values than this names samples rather than groups.
_MOST_LEVELS = 200
#: Whole numbers with up to this many distinct values are codes, such as a stage.
_MOST_CODES = 10
_CLEAR_P = 0.05
_TECHNICAL = re.compile(r"\b(batch|plate|lane|flow ?cell|run|site|cent(er|re)|platform|lab)\b")
#: A feature that correlates with a column this closely, on this many samples, is a copy of it.
_COPY_CORRELATION = 0.999
_FEWEST_COMPARED = 20
_MOST_COMPARED = 500
_COLUMNS_AT_ONCE = 1024


def align_sheet(sheet: Any, ids: np.ndarray) -> pd.DataFrame:
    """Return a DataFrame's rows in the order of the samples, matched by its index."""
    if not isinstance(sheet, pd.DataFrame):
        raise InputError("sample_sheet must be a DataFrame; read one with dmvc.read_sample_sheet")
    sheet = sheet.set_axis(list(map(str, sheet.columns)), axis=1)
    if sheet.columns.has_duplicates:
        repeated = sheet.columns[sheet.columns.duplicated()][0]
        raise InputError(f"the sample sheet has two columns named {repeated!r}")
    if not np.array_equal(sheet.index, ids):
        keys = np.array(list(map(as_text, sheet.index)), object)
        wanted = np.array(list(map(as_text, ids)), object)
        refuse_repeats(keys, "the sample sheet")
        absent = pd.Index(keys).get_indexer(wanted) < 0
        if absent.all():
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


def is_technical(name: str) -> bool:
    """Tell whether a column is named like a batch."""
    return bool(_TECHNICAL.search(re.sub(r"[\d_.]", " ", fold(name))))


def typed_columns(sheet: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that can be compared by cluster, as floats or as categories of text.

    The others have one value, or nearly one for each sample, as names do.
    """
    typed = {}
    for name in sheet:
        values = sheet[name].dropna()
        n_levels = values.nunique()
        if n_levels < 2:
            continue
        if _is_measurement(values, _MOST_LEVELS if is_technical(name) else _MOST_CODES):
            typed[name] = sheet[name].astype(float)
        elif n_levels <= min(_MOST_LEVELS, max(0.8 * len(values), 2)):
            codes, levels = pd.factorize(sheet[name], sort=True)
            merged, words = pd.factorize(pd.Index(map(as_text, levels)))
            typed[name] = pd.Categorical.from_codes(np.append(merged, -1)[codes], words)
    return pd.DataFrame(typed, sheet.index)


def _is_measurement(values: pd.Series, most_codes: int) -> bool:
    if values.dtype.kind not in "iuf":
        return False
    n_levels = values.nunique()
    return n_levels > min(most_codes, max(len(values) // 2, 2)) or not (values % 1 == 0).all()


def associate(
    labels: np.ndarray, typed: pd.DataFrame, clustered: Collection[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return a test per column, the cross-tables of categories, and the quartiles of numbers.

    Columns that were `clustered` helped to make the clusters, so they get no adjusted p-value.
    """
    tests: list[tuple] = []
    counts: list[tuple] = []
    medians: list[tuple] = []
    for name in typed:
        known = typed[name].notna().to_numpy() & (labels >= 0)
        values = typed[name][known]
        clusters = labels[known]
        if values.nunique() < 2 or len(np.unique(clusters)) < 2:
            continue
        if values.dtype == float:
            outcome = kruskal_wallis(values.to_numpy(), clusters)
            for k, own in values.groupby(clusters):
                medians.append((name, k, len(own), *np.quantile(own, [0.25, 0.5, 0.75])))
        else:
            (codes, present), table = stats.contingency.crosstab(values.cat.codes, clusters)
            outcome = independence(table)
            words = list(values.cat.categories[codes])
            counts += [(name, words[row], present[at], n) for (row, at), n in np.ndenumerate(table)]
        tests.append((name, len(values), *outcome))

    tested = pd.DataFrame(tests, columns=["column", "n_known", "test", "effect", "p_value"])
    tested["p_adjusted"] = np.nan
    tested["clustered"] = tested["column"].isin(clustered)
    valid = ~tested["clustered"]
    if valid.any():
        tested.loc[valid, "p_adjusted"] = stats.false_discovery_control(tested["p_value"][valid])
    # Permuted p-values stop at a floor that depends on the table's size, so the effect orders
    # the columns that are clearly associated.
    tested["rank"] = tested["p_value"].mask(tested["p_adjusted"] < _CLEAR_P, 0)
    tested = tested.sort_values(["clustered", "rank", "effect"], ascending=[True, True, False])
    return (
        tested.drop(columns="rank").reset_index(drop=True),
        pd.DataFrame(counts, columns=CROSS_COLUMNS),
        pd.DataFrame(medians, columns=MEDIAN_COLUMNS),
    )


def batch_warnings(labels: np.ndarray, typed: pd.DataFrame) -> list[str]:
    """Return a warning for each column that is named like a batch, and that the clusters follow."""
    found = []
    for name in filter(is_technical, typed.select_dtypes("category")):
        codes = typed[name].cat.codes.to_numpy()
        known = (codes >= 0) & (labels >= 0)
        if min(len(np.unique(each[known])) for each in (codes, labels)) < 2:
            continue
        information = adjusted_mutual_info_score(codes[known], labels[known])
        if information > MOST_PATTERN_INFORMATION:
            found.append(
                f"the clusters follow the sample sheet's column {name!r} (adjusted mutual "
                f"information {information:.2f}), so they may be a batch effect; --batch centres "
                "each batch"
            )
    return found


def clustered_columns(typed: pd.DataFrame, subset: Subset, views: list[int]) -> dict[str, str]:
    """Return the columns that are features too, by name or by their values, each with its view."""
    found = {}
    for v in views:
        # A column of words in a view has become features such as "stage=ii".
        features = subset.data.feature_names[v]
        names = {fold(str(f)).partition("=")[0] for f in (() if features is None else features)}
        copied = _copied_columns(typed, subset, v)
        for name in typed:
            if fold(name) in names or name in copied:
                found[name] = subset.data.view_names[v]
    return found


def _copied_columns(typed: pd.DataFrame, subset: Subset, v: int) -> set[str]:
    """Return the columns of which a view has a copy, perhaps in other units or other codes."""
    observed = subset.order[subset.data.mask[subset.order, v]]
    rows = observed[:: len(observed) // _MOST_COMPARED + 1]
    probes = {name: _as_numbers(typed[name].iloc[subset.rows[rows]]) for name in typed}
    usable = {name: probe for name, probe in probes.items() if probe is not None}
    if not usable:
        return set()
    y = np.array(list(usable.values()))
    has_y = (~np.isnan(y)).astype(float)
    y = np.nan_to_num(y - np.nanmean(y, axis=1, keepdims=True))
    is_copied = np.zeros(len(y), bool)
    for _, band in column_bands(subset.data.views[v], rows, _COLUMNS_AT_ONCE):
        x = pd.DataFrame(to_dense(band), dtype=float)
        has_x = x.notna().to_numpy(float)
        x = (x - x.median()).fillna(0).to_numpy()
        # Pearson's correlation of every pair, over the samples for which both are known.
        n = has_y @ has_x
        sum_x = has_y @ x
        sum_y = y @ has_x
        covariance = n * (y @ x) - sum_x * sum_y
        variances = (n * (has_y @ x**2) - sum_x**2) * (n * (y**2 @ has_x) - sum_y**2)
        is_varied = variances > 1e-9 * n**2 * (has_y @ x**2) * (y**2 @ has_x)
        is_close = covariance**2 > _COPY_CORRELATION**2 * variances
        is_copied |= (is_close & is_varied & (n >= _FEWEST_COMPARED)).any(axis=1)
    return {name for name, copied in zip(usable, is_copied, strict=True) if copied}


def _as_numbers(column: pd.Series) -> np.ndarray | None:
    """Return a column as numbers, or None if so few differ that a match could be chance."""
    if column.dtype != float:
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        is_commonest = column.cat.codes == column.cat.codes[column.notna()].mode().max()
        is_coded = numbers.count() == column.count()
        column = numbers if is_coded else is_commonest.where(column.notna())
    counts = column.value_counts()
    return column.to_numpy(float) if counts.iloc[1:].sum() >= _FEWEST_COMPARED // 4 else None
