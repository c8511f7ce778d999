"""Decide which trials run whole in one task, and which need the block solver."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from dask.utils import format_bytes

from dmvc.errors import ResourceError
from dmvc.trials.journal import key_of
from dmvc.trials.methods import uses_blocks
from dmvc.trials.sweep import Sweep, Trial
from dmvc.trials.trial import Job

# A whole trial holds the data, its reordered copy and what the method makes of that.
_COPIES = 3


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
    _verdicts: dict[tuple[str, str, str], bool] = field(default_factory=dict)

    def job(self, trial: Trial) -> Job:
        """Return a trial's job, with a `scratch` folder if it is large. Raise if it cannot run."""
        method, case = (
            self.sweep.methods[trial.method],
            (trial.dataset, trial.method, trial.setting),
        )
        if case not in self._verdicts:
            self._verdicts[case] = self._is_small(trial)
        if self._verdicts[case]:
            return Job(trial, method, self.whole)
        scratch = f"{self.store}/{key_of(trial.identity()).hex()}"
        return Job(trial, method, self.blocks | {"store": f"{scratch}/state"}, scratch)

    def _is_small(self, trial: Trial) -> bool:
        subject, budget = self.sweep.subjects[trial.dataset], self.whole["memory"]
        estimator = self.sweep.methods[trial.method].build(subject.n_clusters, 0, trial.point)
        needed = _COPIES * subject.n_bytes
        if not uses_blocks(estimator):
            if needed > budget:
                raise ResourceError(
                    f"this method holds the data in memory, which takes about "
                    f"{format_bytes(needed)}, and a trial has {format_bytes(budget)}"
                )
            return True
        with warnings.catch_warnings(action="ignore"):  # the trial itself will warn
            try:
                plan = estimator.set_params(**self.whole).plan(subject.data)
            except ResourceError:
                return False
        return needed <= budget and plan.fits_in_memory
