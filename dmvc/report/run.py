"""A finished run, as its report sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dmvc.analysis.explanation import Explanation
from dmvc.io.outputs.run_folder import EXPLANATION, is_explained, read_record
from dmvc.methods.saving import load_model
from dmvc.report.run_figures import MAX_SAMPLES


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, its ``run.json``, its fitted estimator and its explanation."""

    folder: Path
    record: dict[str, Any]
    model: Any
    explanation: Explanation | None = None

    @classmethod
    def read(cls, folder: Path, memory: str | int | None = None) -> "Run":
        """Read what ``dmvc cluster`` wrote."""
        found = Explanation.load(folder / EXPLANATION) if is_explained(folder) else None
        return cls(folder, read_record(folder), load_model(folder, memory=memory), found)

    @property
    def sampling_note(self) -> str:
        """A sentence for the captions of figures that draw only some samples, or nothing."""
        n = int((self.model.labels_ >= 0).sum())
        return f" Drawn from a random {MAX_SAMPLES:,} of the {n:,} samples." * (n > MAX_SAMPLES)
