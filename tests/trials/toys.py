"""Data and estimators for tests, in a module that workers and commands can import."""

import os
import time
import warnings
from pathlib import Path

import numpy as np

from dmvc import Dataset


def blobs(n=60, k=3, widths=(4, 3, 5), noise=0.6, seed=0):
    """Return planted clusters, sorted by class as benchmark files are."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) * k // n
    views = [2 * rng.normal(size=(k, d))[labels] + noise * rng.normal(size=(n, d)) for d in widths]
    return Dataset(views, labels=labels)


def save(data, path):
    np.savez(path, y=data.labels, **{f"X{v}": view for v, view in enumerate(data.views)})
    return path


class Slices:
    """Cuts the rows into equal runs, which is perfect on sorted rows and useless otherwise."""

    def __init__(self, n_clusters=2):
        self.n_clusters = n_clusters

    def fit_predict(self, views):
        return np.arange(len(views[0])) * self.n_clusters // len(views[0])


class Scripted:
    """Guesses with NumPy's global generator, logs each fit, and misbehaves on request."""

    def __init__(self, log=None, trouble=None, pause=0, level=0, random_state=None):
        self.log, self.trouble, self.pause = log, trouble, pause
        self.level, self.random_state = level, random_state

    def fit(self, views):
        if self.log:
            with Path(self.log).open("a") as file:
                print(self.random_state, self.level, file=file)
        time.sleep(self.pause)
        if self.random_state == 1 and self.trouble:
            getattr(self, self.trouble)()
        self.labels_ = np.random.randint(3, size=len(views[0]))  # noqa: NPY002

    def throw(self):
        raise ArithmeticError("no\nluck")

    def quit(self):
        raise SystemExit(3)

    def crash(self):
        os._exit(1)

    def warn(self):
        warnings.warn("careful", stacklevel=1)


class Spy(Slices):
    seen = []  # noqa: RUF012

    def fit_predict(self, views):
        self.seen.append(views)
        return super().fit_predict(views)
