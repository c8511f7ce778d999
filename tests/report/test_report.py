import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import dmvc
from dmvc.methods.registry import make_estimator
from dmvc.report import run_sections
from dmvc.runs.folder import open_run_folder, run_record
from dmvc.runtime.columns import Columns
from dmvc.runtime.engine import local_engine
from dmvc.trials.masks import random_mask
from tests.trials.toys import Scripted, Slices, blobs

ODD = "<script>alert(1)</script> $\\frac{$ ../é"

pytestmark = pytest.mark.filterwarnings("ignore::dmvc.DataWarning")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.headings, self.text = [], [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        if self.tags[-1:] == ["h2"] and data.strip():
            self.headings.append(data)

    def is_self_contained(self):
        return all(link.startswith(("#", "data:")) for link in self.links)


def clustered(folder, data, method="tcgl", **parameters):
    model = make_estimator(method, **{"n_clusters": 3, "executor": "local"} | parameters).fit(data)
    record = run_record(model, {"warnings": [ODD], "inputs": [ODD]})
    columns = {"id": data.ids, "cluster": model.labels_, "confidence": model.confidence_}
    labels = Columns.of(local_engine(), **columns)
    with open_run_folder(folder, overwrite=True, resume=False) as run:
        run.write(labels, record, lambda draft: model.save(draft.local / "model.zarr"))
    return folder


def small_sweep(folder, **options):
    dmvc.run_trials(blobs(), **{"methods": [Slices], "rates": 0, "out": folder} | options)
    return folder


@pytest.fixture(scope="module")
def sweep_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    study = {"method": Scripted, "grid": {"level": [1, 2], "pause": [0, 1e-9]}, "rates": [0.2]}
    study["ablations"] = {"broken": {"trouble": "throw", "level": 0, "pause": 0}}
    dmvc.run_trials(
        {ODD: blobs()},
        methods=[{"name": ODD, "method": Slices}, study],
        rates=[0, 0.2],
        orders=["shuffled", "sorted"],
        repeats=3,
        out=folder,
    )
    return dmvc.write_report(folder)


@pytest.mark.slow
def test_a_sweeps_page_has_every_part_and_keeps_names_as_text(sweep_report):
    page = Page(sweep_report)
    assert page.headings[1:6] == ["Scores", "Order audit", "Ablations", "Parameters", "Run times"]
    assert page.is_self_contained() and "script" not in page.tags
    assert f"depend on the order of the rows for: {ODD}" in page.text
    assert "chosen with the labels" in page.text
    assert "ArithmeticError: no luck" in page.text
    figures = sweep_report.parent / "figures"
    assert page.tags.count("img") == len(list(figures.glob("*.png"))) == 8
    assert len(list(figures.glob("*.pdf"))) == 8


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.slow
def test_a_browser_paints_the_figures_of_a_page_that_was_moved(sweep_report, tmp_path):
    page = shutil.copy(sweep_report, tmp_path / "alone.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    flags += "--disable-background-networking --disable-component-update --window-size=1000,1200"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/shot.png"]
    subprocess.run(["chromium", *flags.split(), *places, page.as_uri()], check=True, timeout=90)
    pixels = imread(tmp_path / "shot.png")[:, :, :3]
    first_curve = np.array([0x00, 0x72, 0xB2]) / 255
    assert (abs(pixels - first_curve).max(axis=2) < 0.02).sum() > 100


@pytest.mark.slow
def test_a_runs_page_and_how_a_section_is_added(tmp_path, monkeypatch):
    mask = random_mask(60, 3, 0.3, 0)
    mask[0] = False
    clustered(tmp_path, blobs().replace(mask=mask, view_names=[ODD, "_b", "c"]))
    extra = [("Extra", lambda run: iter([f"{run.record['n_samples']} rows"])), ("No", lambda _: ())]
    monkeypatch.setattr(run_sections, "SECTIONS", run_sections.SECTIONS + extra)
    page = Page(dmvc.write_report(tmp_path))
    assert page.is_self_contained()
    assert (page.headings[-1], f"Warning: {ODD}" in page.text) == ("Extra", True)
    places = pd.read_csv(tmp_path / "annotations.csv")[["x", "y"]]
    assert places.isna().any(axis=1).tolist() == [True] + [False] * 59
    drawn = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert drawn >= {"missing-pattern", "consensus-graph", "map", "view-weights", "convergence"}


@pytest.mark.slow
def test_a_runs_page_lists_duplicates_outliers_and_wrong_pairs(tmp_path):
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    views = [8 * np.eye(3, 12)[y] + random.normal(size=(300, 12)) for _ in range(2)]
    views[0][5] = 30 * random.normal(size=12)
    views[1][[6, 7]] = views[1][[7, 6]]
    for view in views:
        view[[203, 206]] = view[200]
    ids = [f"<b>{row}" for row in range(300)]
    text = Page(dmvc.write_report(clustered(tmp_path, dmvc.Dataset(views, ids=ids)))).text
    duplicates, rest = text.split("Duplicates")[1].split("Outliers")
    outliers, pairs = rest.split("Wrong pairs")
    assert "2 duplicates of 1 sample" in duplicates and "<b>200" in duplicates
    assert re.findall(r"<b>\d+", outliers)[0].startswith("<b>5")
    assert "<b>6" in pairs and "<b>7" in pairs


def test_the_command_on_a_run_with_one_view_few_rows_and_no_iteration(tmp_path, launch):
    ran = launch.dmvc("report", clustered(tmp_path, blobs(n=8, widths=[3]), max_iter=0)).succeeds()
    assert ran.stderr.endswith(f"wrote {tmp_path / 'report.html'}\n")
    assert "Missing views" not in Page(tmp_path / "report.html").headings
    assert not (tmp_path / "figures/convergence.png").exists()


@pytest.fixture
def blank_figures(monkeypatch):
    """Saves the time of drawing, where only the files matter."""
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **how: file.write(b"figure"))


@pytest.mark.slow
def test_a_report_is_renewed_but_the_users_edits_and_files_are_kept(tmp_path, blank_figures):
    page = dmvc.write_report(small_sweep(tmp_path))
    (old,) = tmp_path.glob("figures/scores*.png")
    kept = shutil.copy(old, old.with_name("for-the-paper.png"))
    dmvc.write_report(small_sweep(tmp_path, mechanisms=["mar"], overwrite=True))
    assert (old.exists(), kept.exists()) == (False, True)
    page.write_text("my notes")
    with pytest.raises(dmvc.InputError, match="--overwrite"):
        dmvc.write_report(tmp_path)
    assert page.read_text() == "my notes"
    assert "mar masks" in Page(dmvc.write_report(tmp_path, overwrite=True)).text


def test_an_unfinished_sweep_says_so(tmp_path, blank_figures):
    def stop(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small_sweep(tmp_path, progress=stop)
    assert "has not finished" in Page(dmvc.write_report(tmp_path)).text


def test_folders_that_cannot_be_reported_on(tmp_path):
    with pytest.raises(dmvc.InputError, match="neither"):
        dmvc.write_report(tmp_path)
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(dmvc.InputError, match="newer dmvc"):
        dmvc.write_report(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["sweep.json"]
