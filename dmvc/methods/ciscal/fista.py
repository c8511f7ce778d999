"""The course of the gradient solver: momentum, restarts, and when a round ends."""

import math
from dataclasses import dataclass, replace

from dmvc.methods.ciscal.settings import Settings


@dataclass(frozen=True)
class FistaState:
    """Where an accelerated descent stands."""

    round: int = 1
    #: Steps taken in this round, and in all.
    steps: int = 0
    all_steps: int = 0
    theta: float = 1.0
    #: The length of the very first step, and that of the last one relative to it.
    unit: float = 0.0
    residual: float = 1.0
    #: Whether the round has met its tolerance or used up its steps.
    settled: bool = False

    @property
    def momentum(self) -> float:
        """How far the next look-ahead point overshoots, as a share of the last change."""
        return (self.theta - 1) / _next_theta(self.theta)

    def after(self, length: float, uphill: bool, settings: Settings) -> "FistaState":
        """Count a step of this length. One that went against the momentum restarts it."""
        unit, steps = self.unit or length, self.steps + 1
        residual = length / unit if unit else 0.0
        theta = 1.0 if uphill else _next_theta(self.theta)
        tol = settings.tol
        if self.round < settings.rounds:
            # An early round only has to give the next one its embedding.
            tol = max(tol, min(10 * tol, 0.01))
        settled = residual <= tol or steps >= settings.max_iter
        return FistaState(self.round, steps, self.all_steps + 1, theta, unit, residual, settled)

    def may_reweigh(self, settings: Settings) -> bool:
        """Tell whether the round should go on if the features' weights have moved."""
        return self.settled and settings.terms.loss == "feature" and self.steps < settings.max_iter

    def resumed(self) -> "FistaState":
        """Return the pace for going on in this round with a changed objective."""
        return replace(self, theta=1.0, settled=False)

    def next_round(self) -> "FistaState":
        """Return the pace at the start of the next round."""
        return replace(self.resumed(), round=self.round + 1, steps=0)

    def record(self, objective: float) -> dict:
        """Return the history's entry for the last step."""
        return {
            "iteration": self.all_steps,
            "objective": float(objective),
            "residual": self.residual,
            "round": self.round,
        }


def _next_theta(theta: float) -> float:
    return (1 + math.sqrt(1 + 4 * theta * theta)) / 2
