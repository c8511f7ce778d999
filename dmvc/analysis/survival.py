"""Survival by cluster: Kaplan-Meier curves and the log-rank test."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dmvc.analysis.associations import find_column
from dmvc.data.categories import listed
from dmvc.data.cells import as_text, fold, to_number
from dmvc.errors import InputError

CURVE_COLUMNS = ["cluster", "time", "at_risk", "events", "censored", "survival", "lower", "upper"]

_EVENTS = {"1", "true", "yes", "dead", "died", "deceased", "event", "1:deceased"}
_CENSORED = {"0", "false", "no", "alive", "living", "censored", "0:living"}
#: Names that leave no doubt, in lower case and without punctuation: the times, then the event.
_USUAL_COLUMNS = [
    ("daystodeath", "daystolastfollowup", "vitalstatus"),
    ("ostime", "os"),
    ("osmonths", "osstatus"),
    ("survivaltime", "event"),
    ("time", "event"),
]


@dataclass(frozen=True)
class FollowUp:
    """Each sample's time, and whether it ends in the event. Both are NaN where unknown."""

    time: np.ndarray
    event: np.ndarray
    time_columns: list[str]
    event_column: str


def usual_columns(sheet: pd.DataFrame) -> tuple[list[str], str] | None:
    """Return the columns of times and of events, if the sheet has them under well-known names."""
    plain = {re.sub(r"[\W_]", "", fold(name)): name for name in sheet}
    for *times, event in _USUAL_COLUMNS:
        if plain.keys() >= {*times, event}:
            return [plain[name] for name in times], plain[event]
    return None


def read_follow_up(
    sheet: pd.DataFrame, ids: np.ndarray, times: str | Sequence[str], event: str
) -> FollowUp:
    """Read survival from a sheet. A sample's time is its first filled cell among `times`.

    `event` is a column's name, or ``NAME=VALUE`` with the value that marks the event.
    """
    names = [times] if isinstance(times, str) else times
    names = [find_column(sheet, name, "survival times") for name in names]
    time = np.full(len(sheet), np.nan)
    for name in names:
        numbers = [to_number(cell) for cell in sheet[name]]
        if bad := [at for at, t in enumerate(numbers) if t is None or t < 0 or t == np.inf]:
            raise InputError(
                f"the sample sheet has {as_text(sheet[name].iloc[bad[0]])!r} for "
                f"{str(ids[bad[0]])!r} in column {name!r}; a survival time is a number from 0 up"
            )
        time = np.where(np.isnan(time), np.array(numbers, float), time)

    column, _, value = (event, "", "") if event in sheet else event.partition("=")
    column = find_column(sheet, column, "events")
    cells = np.array([fold(as_text(cell)) for cell in sheet[column]], object)
    words = sorted(set(cells) - {""})
    if value and fold(value) not in words:
        raise InputError(f"column {column!r} never holds {value!r}; it holds {listed(words)}")
    if not value and not set(words) <= _EVENTS | _CENSORED:
        raise InputError(
            f"column {column!r} holds {listed(words)}; say which marks the event, as in "
            f"--survival-event {column}={words[-1]}"
        )
    happened = np.isin(cells, [fold(value)] if value else list(_EVENTS))
    known = (cells != "") & ~np.isnan(time)
    if not known.any():
        raise InputError(f"no sample has both a time ({listed(names)}) and an event ({column!r})")
    return FollowUp(np.where(known, time, np.nan), np.where(known, happened, np.nan), names, column)


def compare_survival(
    labels: np.ndarray, follow_up: FollowUp
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return each cluster's curve, with a 95% band, and the log-rank test over all clusters."""
    known = (labels >= 0) & ~np.isnan(follow_up.time)
    time, event, labels = follow_up.time[known], follow_up.event[known] == 1, labels[known]
    curves = [
        kaplan_meier(time[labels == k], event[labels == k]).assign(cluster=k)
        for k in np.unique(labels)
    ]
    table = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=CURVE_COLUMNS)
    test = {
        "time_columns": follow_up.time_columns,
        "event_column": follow_up.event_column,
        "n_samples": len(time),
        "n_events": int(event.sum()),
    }
    return table[CURVE_COLUMNS], test | log_rank(time, event, labels)


def kaplan_meier(time: np.ndarray, event: np.ndarray) -> pd.DataFrame:
    """Return the estimate just after each distinct time, with Greenwood's log-log band."""
    curve = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        band = curve.confidence_interval(method="log-log")
    # The band is undefined where the curve is at 0 or 1.
    survival, *bounds = (each.probabilities for each in (curve, band.low, band.high))
    lower, upper = np.where(np.isnan(bounds), survival, bounds)
    times, place = np.unique(time, return_inverse=True)
    leaving, events = np.bincount(place), np.bincount(place, event).astype(int)
    at_risk = leaving[::-1].cumsum()[::-1]
    columns = (times, at_risk, events, leaving - events, survival, lower, upper)
    return pd.DataFrame(dict(zip(CURVE_COLUMNS[1:], columns, strict=True)))


def log_rank(time: np.ndarray, event: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """Test whether any number of groups share one survival curve.

    SciPy's test takes two groups only. The p-value is None where no event has two groups at risk.
    """
    times, deaths = np.unique(time[event], return_counts=True)
    members = [groups == group for group in np.unique(groups)]
    at_risk = np.array([m.sum() - np.searchsorted(np.sort(time[m]), times) for m in members], float)
    if len(members) < 2 or not len(times):
        return {"statistic": 0.0, "degrees_of_freedom": 0, "p_value": None}
    total = at_risk.sum(axis=0)
    share, spread = at_risk / total, deaths * (total - deaths) / np.maximum(total - 1, 1)
    excess = np.array([event[m].sum() for m in members]) - share @ deaths
    values, vectors = np.linalg.eigh(np.diag(share @ spread) - (share * spread) @ share.T)
    free = values > 1e-9 * max(values.max(), 1)
    statistic = float(((excess @ vectors[:, free]) ** 2 / values[free]).sum())
    p_value = float(stats.chi2.sf(statistic, free.sum())) if free.any() else None
    return {"statistic": statistic, "degrees_of_freedom": int(free.sum()), "p_value": p_value}
