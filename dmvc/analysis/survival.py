"""Survival by cluster: finding it in a sample sheet, Kaplan-Meier curves and the log-rank test."""

import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from dmvc.analysis.associations import find_column
from dmvc.analysis.significance import log_rank
from dmvc.data.encoding import as_text, fold, listed, to_number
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
    ("survivaltime", "status"),
    ("time", "event"),
    ("time", "status"),
    ("futime", "fustat"),
    ("futime", "status"),
]
_ENDPOINTS = "os|pfs|pfi|dfs|dfi|dss|rfs|efs"
#: Words in the names of times that may be censored, and of the events that end them.
_TIME_WORDS = re.compile(
    rf"^(?!.*\bage\b).*\b(\w*time|days|months|surv\w*|follow ?up|tt[dtpr]|{_ENDPOINTS})\b"
)
_EVENT_WORDS = re.compile(
    rf"^status$|\b(vital|fustat|event|dead|death|died|(surv|cens|relaps|recur)\w*|{_ENDPOINTS})\b"
)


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
        if not plain.keys() >= {*times, event}:
            continue
        # A "status" may as well be "treated" or "control".
        if event != "status" or _is_event(sheet[plain[event]]):
            return [plain[name] for name in times], plain[event]
    return None


def censored_columns(sheet: pd.DataFrame) -> list[str]:
    """Return the columns that look like times to an event and those events, if it has both."""

    def is_named(name: str, words: re.Pattern) -> bool:
        return bool(words.search(re.sub(r"[\W_]", " ", fold(name))))

    events = [name for name in sheet if is_named(name, _EVENT_WORDS) and _is_event(sheet[name])]
    numbers = sheet.drop(columns=events).select_dtypes("number")
    times = [name for name in numbers if is_named(name, _TIME_WORDS) and numbers[name].min() >= 0]
    return times + events if times and events else []


def _is_event(column: pd.Series) -> bool:
    """Tell whether a column says if an event happened. R's data code that as 1 and 2."""
    words = {fold(as_text(cell)) for cell in column.dropna().unique()}
    return words <= {*_EVENTS, *_CENSORED, "2", ""}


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
        bad = [at for at, t in enumerate(numbers) if t is None or t < 0 or t == np.inf]
        if bad:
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
            "--survival-event " + shlex.quote(f"{column}={words[-1]}")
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
    time = follow_up.time[known]
    event = follow_up.event[known] == 1
    labels = labels[known]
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
    survival = curve.probabilities
    bounds = [band.low.probabilities, band.high.probabilities]
    lower, upper = np.where(np.isnan(bounds), survival, bounds)
    times, place = np.unique(time, return_inverse=True)
    leaving = np.bincount(place)
    events = np.bincount(place, event).astype(int)
    at_risk = leaving[::-1].cumsum()[::-1]
    columns = (times, at_risk, events, leaving - events, survival, lower, upper)
    return pd.DataFrame(dict(zip(CURVE_COLUMNS[1:], columns, strict=True)))
