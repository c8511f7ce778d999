"""Machines unlike the developers': no cache to write, no UTF-8, no font, the oldest libraries."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core import caching
from packaging.requirements import Requirement

import dmvc
from dmvc.compiled import kernel
from dmvc.report import page, run_figures

ROOT = Path(dmvc.__file__).parents[1]


def test_a_kernel_runs_where_numba_can_write_no_cache(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only file system")

    # File permissions would not stop root.
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)

    def double(x):
        return 2 * x

    assert kernel(double)(21) == 42


@pytest.mark.slow
def test_output_that_is_not_utf_8_escapes_what_it_cannot_show(tmp_path):
    (tmp_path / "t.csv").write_text("id,基因,é\na,1,2\nb,2,1\nc,3,5\n", encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "dmvc", "inspect", tmp_path / "t.csv"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        cwd=ROOT,
    )
    assert done.returncode == 0, done.stderr
    assert b"\\u57fa\\u56e0, \xe9" in done.stdout


@pytest.mark.slow
def test_a_name_that_the_font_cannot_draw_gets_one_warning():
    model = SimpleNamespace(view_names_=["基因表达", "rna"], view_weights_=np.array([0.5, 0.5]))
    chart = page.Chart("weights", run_figures.view_weights(model), "")
    with pytest.warns(dmvc.DataWarning, match="show as boxes") as said:
        page.render("t", [page.Section("s", [chart])])
    assert len({str(each.message) for each in said}) == 1


def test_the_bound_on_anndata_leaves_out_releases_that_refuse_zarr_3():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    (anndata,) = (r for r in map(Requirement, extras["mudata"]) if r.name == "anndata")
    assert "0.11.4" not in anndata.specifier
