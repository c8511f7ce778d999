"""Decide which trials run whole in one task, and which need the block solver."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from dmvc.errors import ResourceError, RunError
from dmvc.runtime.checkpoints import local_folder
from dmvc.runtime.executors import DaskExecutor
from dmvc.runtime.visibility import shared_store, unreachable
from dmvc.trials.methods.method import uses_blocks
from dmvc.trials.methods.programs import Imported
from dmvc.trials.running.trial import Job
from dmvc.trials.storage.journal import key_of
from dmvc.trials.sweeps.sweep import Sweep, Trial

if TYPE_CHECKING:
    from distributed import Client

# A whole trial holds the data, its reordered copy and what the method makes of that.
_COPIES = 3


def check_places(
    sweep: Sweep, client: "Client | None", store: str | None, skipped: Collection[str]
) -> None:
    """Refuse workers that cannot build the sweep's methods, and a store that is out of reach."""
    executor = DaskExecutor(client) if client else None
    for name, method in sweep.methods.items():
        if name in skipped or method.ablation_of in skipped:
            continue
        if not executor or isinstance(method, Imported):
            method.check_here()
        elif problem := executor.require(method.check_here):
            raise RunError(f"cannot run {name!r}: {problem}. Install it on every worker")
    if store:
        local_folder(store)
        try:
            with shared_store(executor, store) as problem:
                if problem:
                    raise unreachable(store, problem)
        except OSError as error:
            raise RunError(f"cannot use the store {store}: {error}") from error


@dataclass
class Placer:
    """Turns trials into jobs.

    Attributes
    ----------
    whole : dict
        A block solver's parameters for a trial that runs in one task.
    blocks : dict
        Those for a trial that runs on all workers.
    store : str
        Where such a trial keeps its state.
    """

    sweep: Sweep
    whole: dict[str, Any]
    blocks: dict[str, Any]
    store: str
    _small: dict[tuple[str, str, str], bool] = field(default_factory=dict)

    def job(self, trial: Trial) -> Job:
        """Return a trial's job, with a `scratch` folder if it is large. Raise if it cannot run."""
        method = self.sweep.methods[trial.method]
        case = trial.dataset, trial.method, trial.setting
        if case not in self._small:
            self._small[case] = self._is_small(trial)
        if self._small[case]:
            return Job(trial, method, self.whole, details=self.sweep.keeps_details(trial))
        scratch = f"{self.store}/{key_of(trial.identity()).hex()}"
        state = type(self.store)(f"{scratch}/state")  # a default store stays one
        return Job(
            trial, method, self.blocks | {"store": state}, scratch, self.sweep.keeps_details(trial)
        )

    def _is_small(self, trial: Trial) -> bool:
        labelled, budget = self.sweep.datasets[trial.dataset], self.whole["memory"]
        estimator = self.sweep.methods[trial.method].build(labelled.n_clusters, 0, trial.point)
        needed = _COPIES * labelled.n_bytes
        if not uses_blocks(estimator):
            if needed > budget:
                raise ResourceError(
                    f"this method holds the data in memory, which takes about "
                    f"{format_bytes(needed)}, and a trial has {format_bytes(budget)}"
                )
            return True
        with warnings.catch_warnings(action="ignore"):  # the trial itself will warn
            try:
                plan = estimator.set_params(**self.whole).plan(labelled.data)
            except ResourceError:
                return False
        return needed <= budget and plan.fits_in_memory
