"""A table of plain text, and the marks that its cells may carry."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

METRIC_NAMES = {"acc": "ACC", "nmi": "NMI", "ari": "ARI", "purity": "Purity"}
SCORE_NAMES = METRIC_NAMES | {
    "fscore": "F-score",
    "precision": "Precision",
    "recall": "Recall",
    "ami": "AMI",
}
TUNED, BELOW, ABOVE, FAILED = "†", "▼", "▲", "‡"
ABSENT = "-"


class Strong(str):
    """A cell to print in bold."""


class Second(str):
    """The second best of a column."""


@dataclass
class Table:
    """Cells of plain text. The first `n_labels` columns are names, and the rest figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)
    n_labels: int = 1
    #: Headings above those of the figures, each with the number of columns that it covers.
    spans: Sequence[tuple[str, int]] = ()
    #: What to call the table in a cross-reference.
    label: str = ""

    @cached_property
    def group_starts(self) -> set[int]:
        """The rows with a rule above them: where a first column that repeats itself changes."""
        firsts = [row[0] for row in self.rows]
        changes = {at for at in range(1, len(firsts)) if firsts[at] != firsts[at - 1]}
        return changes if len(changes) < len(firsts) - 1 else set()


def percent(value: float) -> str:
    """Return a score from 0 to 1 as per cent."""
    return f"{100 * value:z.2f}"


def ranked(texts: dict[str, str], values: dict[str, float]) -> dict[str, str]:
    """Mark the texts of the highest and the second highest value, if there is a contest."""
    places = dict(zip(sorted(set(values.values()), reverse=True), (Strong, Second), strict=False))
    kinds = {name: places.get(value, str) for name, value in values.items() if len(texts) > 1}
    return {name: kinds.get(name, str)(text) for name, text in texts.items()}
