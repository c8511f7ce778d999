"""A sweep: which trials to run. Everything is checked here, before any of them runs."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dmvc.data.dataset import Dataset
from dmvc.errors import DataWarning, InputError
from dmvc.trials.fields import as_count, as_list, as_rates
from dmvc.trials.labelled import ORDERS, LabelledDataset, mask_digest
from dmvc.trials.mechanisms import FromFile, make_mechanism
from dmvc.trials.methods import Method, parse_methods

DEFAULTS: dict[str, Any] = {
    "methods": ["tcgl", "concat-kmeans", "concat-spectral"],
    "rates": [0.0, 0.1, 0.3],
    "mechanisms": ["random"],
    "orders": ["shuffled"],
    "repeats": 5,
    "seed": 0,
    "reference": None,
}
MAX_TRIALS = 10**7


class Trial(NamedTuple):
    """One fit, scored once."""

    dataset: str
    mechanism: str
    order: str
    rate: float
    method: str
    point: dict[str, Any]
    seed: int

    @property
    def setting(self) -> str:
        """The point of the grid, as text."""
        return setting_text(self.point)

    def identity(self) -> dict[str, Any]:
        """Return the fields that name the trial in the results."""
        return self._asdict() | {"setting": self.setting, "point": _plain(self.point)}


@dataclass(frozen=True)
class Sweep:
    """The product of data sets, mechanisms, row orders, rates, methods, settings and seeds."""

    datasets: dict[str, LabelledDataset]
    methods: dict[str, Method]
    rates: list[float]
    orders: list[str]
    seeds: range
    reference: str

    @classmethod
    def of(
        cls,
        datasets: Mapping[str, tuple[Dataset, int | None]],
        fields: Mapping[str, Any],
        folder: Path = Path(),
    ) -> "Sweep":
        """Check a sweep over named data sets, each with its number of clusters or None."""
        fields = DEFAULTS | dict(fields)
        methods = _checked_methods(fields["methods"], list(datasets))
        reference = fields["reference"] or next(iter(methods))
        if reference not in list(methods):
            raise InputError(f"the reference {reference!r} is not among {', '.join(methods)}")
        for order in (orders := as_list(fields["orders"], "orders")):
            if order not in ORDERS:
                raise InputError(f"a row order is one of {', '.join(ORDERS)}, not {order!r}")
        first = as_count(fields["seed"], "seed", 0)
        seeds = range(first, first + as_count(fields["repeats"], "repeats", 1))
        texts = [str(text) for text in as_list(fields["mechanisms"], "mechanisms")]
        sweep = cls({}, methods, as_rates(fields["rates"]), orders, seeds, reference)
        for name, (data, n_clusters) in datasets.items():
            sweep._add(name, data, n_clusters, texts, folder)
        if sweep.n_trials > MAX_TRIALS:
            raise InputError(
                f"the sweep has {sweep.n_trials:,} trials; the limit is {MAX_TRIALS:,}"
            )
        return sweep

    def trials(self, dataset: str) -> Iterator[Trial]:
        """Yield a data set's trials, seed by seed, so that a part of them is a fair comparison."""
        labelled = self.datasets[dataset]
        cases = list(itertools.product(labelled.mechanisms, self.orders, self._methods_on(dataset)))
        for seed in self.seeds:
            for text, order, method in cases:
                for rate in labelled.mechanisms[text].rates(method.rates or self.rates):
                    for point in method.settings(labelled.data):
                        yield Trial(dataset, text, order, rate, method.name, point, seed)

    @property
    def n_trials(self) -> int:
        """The number of trials."""
        return sum(
            len(mechanism.rates(method.rates or self.rates)) * method.n_settings(labelled.data)
            for name, labelled in self.datasets.items()
            for mechanism in labelled.mechanisms.values()
            for method in self._methods_on(name)
        ) * (len(self.orders) * len(self.seeds))

    def definitions(self) -> dict[str, dict[str, Any]]:
        """Return what each name means, which a resumed sweep must not change."""
        return {
            "datasets": {name: labelled.definition() for name, labelled in self.datasets.items()},
            "methods": {name: method.definition() for name, method in self.methods.items()},
            "mask_files": {
                f"{text} on {name}": mask_digest(mechanism.masks)
                for name, labelled in self.datasets.items()
                for text, mechanism in labelled.mechanisms.items()
                if isinstance(mechanism, FromFile)
            },
        }

    def _methods_on(self, dataset: str) -> list[Method]:
        return [m for m in self.methods.values() if m.datasets is None or dataset in m.datasets]

    def _add(
        self, name: str, data: Dataset, n_clusters: int | None, texts: list[str], folder: Path
    ) -> None:
        rates = sorted({rate for m in self._methods_on(name) for rate in m.rates or self.rates})
        where = f"data set {name!r}"
        try:
            if n_clusters is not None and as_count(n_clusters, "n_clusters", 2) > data.n_samples:
                raise InputError(f"{data.n_samples} samples cannot form {n_clusters} clusters")
            self.datasets[name] = labelled = LabelledDataset.of(data, n_clusters, {})
            for text in texts:
                where = f"data set {name!r}, mechanism {text}"
                labelled.mechanisms[text] = mechanism = make_mechanism(text, data, folder)
                for rate in mechanism.rates(rates):
                    mechanism.check(rate, self.seeds[-1])
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        if "given" in self.orders and labelled.is_grouped_by_class():
            warnings.warn(
                f"the rows of {name!r} are grouped by class: unshuffled, they hand the labels to "
                "any method that depends on row order",
                DataWarning,
                stacklevel=2,
            )


def setting_text(point: Mapping[str, Any]) -> str:
    """Return a point of a grid as ``a=1, b=x``, in which 1 and 1.0 are alike."""
    return ", ".join(f"{name}={value_text(value)}" for name, value in point.items())


def value_text(value: Any) -> str:
    """Return a parameter's value as short text."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _plain(point: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v if isinstance(v, int | float | str) else str(v) for k, v in point.items()}


def _checked_methods(entries: Any, datasets: list[str]) -> dict[str, Method]:
    methods: dict[str, Method] = {}
    for method in itertools.chain(*map(parse_methods, as_list(entries, "methods"))):
        if methods.setdefault(method.name, method) is not method:
            raise InputError(f"two methods are called {method.name!r}; give one another name")
        for name in method.datasets or []:
            if name not in datasets:
                raise InputError(f"method {method.name!r} names {name!r}, not one of {datasets}")
        method.check()
    return methods
