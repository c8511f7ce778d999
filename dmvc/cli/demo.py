"""``dmvc demo``."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from dmvc.cli.cluster import Output, Overwrite, cluster_into, print_summary
from dmvc.cli.placement import Placement

_MISSING_RATE = 0.3


def demo(
    placement: Placement,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="Keep the results in this folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Cluster handwritten digits that are split into three views, 30% of each removed."""
    from dmvc.io.demo import digit_views
    from dmvc.methods.tcgl.estimator import TCGL
    from dmvc.trials.masks import random_mask
    from dmvc.trials.metrics import score

    data = digit_views()
    data = data.replace(mask=random_mask(data.n_samples, data.n_views, _MISSING_RATE, seed=0))
    incomplete = (~data.mask.all(axis=1)).sum()
    print(f"{data.n_samples} handwritten digits in 3 views; {incomplete} of them lack a view")
    if out or placement != Placement():
        with tempfile.TemporaryDirectory() as scratch:
            output = Output(out or Path(scratch), overwrite)
            cluster_into(output, TCGL(10), lambda _: (data, None), placement, [])
    else:
        model = TCGL(10, executor="local").fit(data)  # with nothing to keep, nothing is written
        print_summary(model, score(data.labels, model.labels_))
