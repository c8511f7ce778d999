"""Run one trial: mask, order the rows, fit, score."""

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dmvc import __version__
from dmvc.errors import RunError
from dmvc.trials.labelled import LabelledDataset, mask_digest
from dmvc.trials.methods import Method, takes_datasets, uses_blocks
from dmvc.trials.metrics import score
from dmvc.trials.reorder import reordered
from dmvc.trials.sweep import Trial

_MESSAGE_CHARACTERS = 500
_WARNINGS_KEPT = 5


@dataclass(frozen=True)
class Job:
    """A trial, and how to run it."""

    trial: Trial
    method: Method
    placement: dict[str, Any] = field(default_factory=dict)  # for a block solver
    scratch: str | None = None  # where views that are not in memory get reordered

    def run(self, labelled: LabelledDataset) -> dict[str, Any]:
        """Return the trial's record. A failure of the method is a record too."""
        record = self.record()
        with _ISOLATION.trial() as caught:
            try:
                self._measure(labelled, record)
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

    def _measure(self, labelled: LabelledDataset, record: dict[str, Any]) -> None:
        trial = self.trial
        estimator = self.method.build(labelled.n_clusters, trial.seed, trial.point)
        if uses_blocks(estimator):
            estimator.set_params(**self.placement)
        # The mask comes before the order, so that a sample loses the same views in every order.
        mask = labelled.mechanisms[trial.mechanism].draw(trial.rate, trial.seed)
        record["mask"] = mask_digest(mask)
        rows = labelled.rows(trial.order, trial.seed)
        views = [
            reordered(view, rows, self.scratch and f"{self.scratch}/view{v}")
            for v, view in enumerate(labelled.data.views)
        ]
        batches = None if labelled.data.batches is None else labelled.data.batches[rows]
        data = labelled.data.replace(views=views, mask=mask[rows], batches=batches)
        inputs = self.method.inputs(estimator, data)
        with ExitStack() as stack:
            if not takes_datasets(estimator):
                stack.enter_context(_global_seed(trial.seed))
            start = time.perf_counter()
            labels = _fit(estimator, inputs)
            seconds = time.perf_counter() - start
        record |= score(labelled.classes[rows], np.asarray(labels)) | {"seconds": round(seconds, 4)}


def _fit(estimator: Any, inputs: Any) -> Any:
    if hasattr(estimator, "fit_predict"):
        return estimator.fit_predict(inputs)
    estimator.fit(inputs)
    return estimator.labels_ if hasattr(estimator, "labels_") else estimator.predict(inputs)


_GLOBAL_GENERATOR = threading.RLock()


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which other libraries may use whatever their own seed."""
    with _GLOBAL_GENERATOR:
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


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
