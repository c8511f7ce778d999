"""The README's code runs, and the manual's links lead somewhere."""

import doctest
import pkgutil
import re
from pathlib import Path

import pandas as pd
import pytest

import dmvc
from dmvc.trials.metrics import score
from tests.pages import ROOT, blocks, commands


@pytest.mark.slow
@pytest.mark.usefixtures("rough_figures")
def test_the_readme_runs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("README.md", "python")), names)
    assert score(names["y"], names["model"].labels_)["acc"] > 0.9
    for arguments in commands("README.md"):
        command(*arguments)
    assert score(names["y"], pd.read_csv("predicted.csv")["cluster"])["acc"] > 0.9
    assert Path("run/report.html").is_file()
    assert len(pd.read_csv("sweep/trials.csv")) == 8


@pytest.mark.slow
def test_the_page_on_graph_clustering_runs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("docs/graph.md", "python")), names)
    for arguments in commands("docs/graph.md"):
        command(*arguments)
    for run in ("four", "communities"):
        assert score(names["y"], pd.read_csv(f"{run}/labels.csv")["cluster"])["acc"] > 0.97


@pytest.mark.slow
def test_the_page_on_levels_runs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("docs/tree.md", "python")), names)
    for arguments in commands("docs/tree.md"):
        command(*arguments)
    for families in (names["families"], pd.read_csv("families.csv")["cluster"]):
        assert score(names["y"] // 4, families)["acc"] > 0.97


@pytest.mark.slow
def test_the_page_on_embeddings_runs():
    names = {}
    exec("\n".join(blocks("docs/embeddings.md", "python")), names)
    assert names["model"].preprocess_ == ["embedding"] * 2
    assert score(names["y"], names["model"].labels_)["acc"] > 0.97


@pytest.mark.parametrize("name", ["TCGL", "CISCAL", "GraphClustering"])
def test_the_estimators_examples_run(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder(recurse=False).find(getattr(dmvc, name)):
        runner.run(example)
    assert runner.tries > 0 and runner.failures == 0


def test_links_lead_to_pages_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [title.replace(" ", "-") for title in titles], (page, anchor)


def test_the_page_on_missing_views_runs():
    names = {}
    exec("\n".join(blocks("docs/missing-views.md", "python")), names)
    assert names["completed"].views[0][0].any() and not names["completed"].mask[0, 0]


def test_every_page_is_in_the_site_and_in_the_readmes_table():
    for page in ROOT.glob("docs/*.md"):
        assert f" {page.name}\n" in (ROOT / "mkdocs.yml").read_text(), page
        assert f"](docs/{page.name})" in (ROOT / "README.md").read_text(), page


@pytest.mark.parametrize(
    ("constant", "where"),
    [
        ("methods.choosing:SAMPLE_ROWS", "`-k auto`"),
        ("preprocessing.sizing:MOST_EXACT_ROWS", "Graph"),
        ("preprocessing.sizing:MOST_ANCHORS", "`--method auto`"),
        ("partition.coarsening:MOST_WHOLE_ROWS", "Graph"),
        ("analysis.layout:N_LANDMARKS", "Explanation"),
        ("analysis.explain:MOST_POINTS", "Report"),
        ("analysis.refits:MOST_REFITTED_SAMPLES", "Explanation"),
        ("methods.base:MultiViewClustering.max_fit_rows", "TCGL, CISCAL"),
        ("data.limits:HUGE_SAMPLES", "Everywhere"),
    ],
)
def test_the_table_of_sizes_has_the_codes_values(constant, where):
    value = pkgutil.resolve_name(f"dmvc.{constant}")
    assert f"| {value:,} | {where} |" in (ROOT / "docs/scaling.md").read_text()


def test_the_readmes_figures_are_those_of_the_benchmarks():
    section = (ROOT / "README.md").read_text().split("## Figures")[1].split("\n## ")[0]
    figures = set(re.findall(r"\d+\.\d+", section))
    assert figures
    assert figures <= set(re.findall(r"\d+\.\d+", (ROOT / "docs/benchmarks.md").read_text()))
