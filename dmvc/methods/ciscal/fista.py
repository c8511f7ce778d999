"""FISTA with restarts: the momentum of an accelerated descent, and when it stops.

From the look-ahead point Y, a step goes to X' = project(Y - rate x gradient), and then looks
ahead to Y' = X' + momentum (X' - X). The solvers take the steps; this keeps the scalars.
"""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class FistaState:
    """Where a descent stands. It has settled once it meets `tol`, or has taken `most_steps`."""

    tol: float
    most_steps: int
    steps: int = 0
    theta: float = 1.0
    #: The length of the very first step, and that of the last one relative to it.
    unit: float = 0.0
    residual: float = 1.0
    settled: bool = False

    @property
    def momentum(self) -> float:
        """(theta - 1) / theta', where theta' = (1 + sqrt(1 + 4 theta^2)) / 2."""
        return (self.theta - 1) / _next_theta(self.theta)

    def after(self, length: float, uphill: bool) -> "FistaState":
        """Count a step of length |Y - X'|. One with <Y - X', X' - X> > 0 restarts the momentum."""
        unit, steps = self.unit or length, self.steps + 1
        residual = length / unit if unit else 0.0
        theta = 1.0 if uphill else _next_theta(self.theta)
        settled = residual <= self.tol or steps >= self.most_steps
        return FistaState(self.tol, self.most_steps, steps, theta, unit, residual, settled)

    def restarted(self, **changes: float) -> "FistaState":
        """Return the state for going on without momentum, since the objective has changed."""
        return replace(self, theta=1.0, settled=False, **changes)  # type: ignore[arg-type]


def _next_theta(theta: float) -> float:
    return (1 + math.sqrt(1 + 4 * theta * theta)) / 2
