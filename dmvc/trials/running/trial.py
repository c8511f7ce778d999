"""Run one trial: mask, order the rows, fit, score."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dmvc import __version__
from dmvc.errors import RunError
from dmvc.trials.methods.method import Method, TrialInput
from dmvc.trials.methods.programs import ProgramError
from dmvc.trials.metrics import ALL_METRICS, cluster_codes, score
from dmvc.trials.storage.packing import pack
from dmvc.trials.sweeps.labelled import LabelledDataset, mask_digest
from dmvc.trials.sweeps.sweep import Trial

DETAILS = "details.npz"
_MESSAGE_CHARACTERS = 500
_WARNINGS_KEPT = 5


@dataclass(frozen=True)
class Job:
    """A trial, and how to run it."""

    trial: Trial
    method: Method
    placement: dict[str, Any] = field(default_factory=dict)  # for a block solver
    scratch: str | None = None  # where views that are not in memory get reordered
    details: bool = False  # whether to keep what the figures of a fit need

    def run(
        self, labelled: LabelledDataset, cancelled: Callable[[], bool] = bool
    ) -> dict[str, Any]:
        """Return the trial's record. A failure of the method is a record too."""
        record = self.record()
        with _ISOLATION.trial() as caught:
            try:
                self._measure(labelled, record, caught, cancelled)
            except ProgramError as error:
                record |= self.record(str(error)) | {"files": error.files}
            except (Exception, SystemExit) as error:
                if self.scratch and isinstance(error, RunError):
                    raise  # the cluster or the store failed, so every later trial would
                record |= self.record(error)
        record["warnings"] = " | ".join(caught[:_WARNINGS_KEPT])
        return record

    def record(self, error: BaseException | str = "") -> dict[str, Any]:
        """Return a record without scores."""
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        return self.trial.identity() | {"error": _one_line(text), "version": __version__}

    def _measure(
        self,
        labelled: LabelledDataset,
        record: dict[str, Any],
        caught: list[str],
        cancelled: Callable[[], bool],
    ) -> None:
        trial = self.trial
        # The mask comes before the order, so that a sample loses the same views in every order.
        mask = labelled.mechanisms[trial.mechanism].draw(trial.rate, trial.seed)
        record["mask"] = mask_digest(mask)
        rows = labelled.rows(trial.order, trial.seed)
        data, classes = labelled.masked(mask, rows, self.scratch), labelled.classes[rows]
        fit = self.method.fit(
            TrialInput(
                data,
                labelled.n_clusters,
                trial.seed,
                trial.point,
                trial.case,
                self.placement,
                cancelled,
            )
        )
        record |= score(classes, labels := np.asarray(fit.labels), ALL_METRICS)
        times = {"seconds": fit.seconds, "cpu_seconds": fit.cpu_seconds}
        record |= {name: round(value, 4) for name, value in times.items() if value is not None}
        record["labels"] = pack(cluster_codes(labels[np.argsort(rows)]))
        if self.details:
            from dmvc.trials.running.details import details_of

            own = list(caught)  # the warnings of fits that are cut short are not this trial's
            record["files"] = {}
            try:
                if self.scratch:
                    raise RunError("the trial is too large for one worker")
                record["files"][DETAILS] = details_of(fit.estimator, data, classes)
            except Exception as error:
                own.append(_one_line(f"no figures of this fit: {error}"))
            caught[:] = own


class _Isolation:
    """Gives trials one BLAS thread, so that sums round alike everywhere, and keeps their warnings.

    Both settings belong to the process, which a worker's threads share: the first trial in
    changes them, and the last one out restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caught: dict[int, list[str]] = {}
        self._settings = ExitStack()

    @contextmanager
    def trial(self) -> Iterator[list[str]]:
        caught: list[str] = []
        with self._lock:
            if not self._caught:
                self._settings.enter_context(threadpool_limits(1))
                self._settings.enter_context(warnings.catch_warnings())
                warnings.simplefilter("always", UserWarning)
                warnings.simplefilter("ignore", DeprecationWarning)
                warnings.showwarning = self._keep
            self._caught[threading.get_ident()] = caught
        try:
            yield caught
        finally:
            with self._lock:
                del self._caught[threading.get_ident()]
                if not self._caught:
                    self._settings.close()

    def _keep(self, message: Warning | str, *_: Any, **__: Any) -> None:
        caught = self._caught.get(threading.get_ident(), [])
        if (text := _one_line(str(message))) not in caught:
            caught.append(text)


_ISOLATION = _Isolation()


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_MESSAGE_CHARACTERS]
