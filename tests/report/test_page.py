"""A run's page, driven in headless Chromium with the network off."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

import dmvc
from dmvc.analysis import explain
from dmvc.report import explorer
from tests.analysis.planted import planted
from tests.report.test_report import clustered

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
    pytest.mark.filterwarnings("ignore::dmvc.DataWarning"),
]

ODD = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'>$$x$$"
TOPICS = np.array(["apples", "boats", "comets", "drums"], object)
PLOT = "Bokeh.documents[0].get_model_by_name"


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def opened(browser, path, width=1300):
    """Yield the page once it is ready, and check afterwards that nothing went wrong in it."""
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page, problems, requests = context.new_page(), [], []
        page.on("pageerror", problems.append)
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("#explorer:not([aria-busy])")
        yield page
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("window.hit") is None


def reported(folder, data, sheet=None, **options):
    """Write a run, its explanation and its page, with blank figures since they take long."""
    model = dmvc.load_model(clustered(folder, data, "graph", n_clusters=4))
    dmvc.explain(model, data, sample_sheet=sheet, **options).save(folder / "explanation")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **how: None)
        return dmvc.write_report(folder)


@pytest.fixture(scope="module")
def data():
    data = planted(240, 4)
    return data.replace(
        ids=[ODD, *(f"item{row}" for row in range(1, 240))],
        view_names=[ODD, "second", "third"],
        feature_names=[[f"{ODD}{j}" for j in range(12)], None, None],
        batches=np.array(["early", "late"] * 120),
    )


@pytest.fixture(scope="module")
def report(data, tmp_path_factory):
    texts = "all about " + TOPICS[data.labels]
    texts[0] += ODD
    columns = {"text": texts, ODD: np.where(data.labels, "plain", ODD), "age": np.arange(240) / 2}
    sheet = pd.DataFrame(columns, data.ids)
    return reported(tmp_path_factory.mktemp("run"), data, sheet, text_column="text", n_resamples=1)


@pytest.fixture
def page(browser, report):
    with opened(browser, report) as page:
        yield page


def drawn(page, source="samples"):
    return pd.DataFrame(page.evaluate(f"({{...{PLOT}('{source}').data}})"))


def extent(page):
    return page.evaluate(
        f"['x_range', 'y_range'].map(r => {PLOT}('map')[r]).map(r => [r.start, r.end])"
    )


def on_screen(page, point):
    (left, right), (bottom, top) = extent(page)
    box = page.locator("#map").bounding_box()
    x = box["x"] + box["width"] * (point.x - left) / (right - left)
    return x, box["y"] + box["height"] * (top - point.y) / (top - bottom)


def test_the_page_opens_on_a_painted_map_with_names_and_a_verdict(page):
    expect(page.locator(".lead p").first).to_contain_text("more clustered than a Gaussian")
    expect(page.locator(".lead p").first).to_contain_text("in such a cloud")
    assert sorted(page.locator("#names span").all_text_contents()) == list(TOPICS)
    assert page.locator("#map").bounding_box()["y"] < 300
    pixels = imread(io.BytesIO(page.locator("#map").screenshot()))[:, :, :3]
    assert drawn(page)["color"].nunique() == 4
    for color in drawn(page)["color"].unique():
        assert (abs(pixels - to_rgb(color)).max(axis=2) < 0.01).sum() > 100


def test_search_hover_and_click_lead_to_a_samples_cluster(page, data):
    page.locator("#search").press_sequentially("ITEM177")
    expect(page.locator("#status")).to_contain_text("Samples found: 1.")
    (point,) = drawn(page, "highlighted").itertuples()
    topic = TOPICS[data.labels[177]]
    page.mouse.move(*on_screen(page, point))
    expect(page.locator("#tip")).to_contain_text(f"item177\nall about {topic}")
    page.mouse.click(*on_screen(page, point))
    expect(page.locator("#card h3")).to_have_text(topic)
    assert len(drawn(page, "highlighted")) == 60
    for text in ("60 samples", "stability 1.00", "Exemplars", f"all about {topic}", "Support"):
        expect(page.locator("#card")).to_contain_text(text)
    page.fill("#search", "nothing like it")
    expect(page.locator("#status")).to_have_text("Clusters found: 0. Samples found: 0.")


def test_another_level_has_its_own_colours_names_and_cards(page, report):
    tree = dmvc.Explanation.load(report.parent / "explanation").tree
    assert tree["level"].max() > 0
    for level, clusters in tree.groupby("level"):
        page.select_option("#level", str(level))
        sizes = drawn(page)["color"].value_counts()
        assert sorted(sizes) == sorted(clusters["n_samples"])
        assert set(page.locator("#names span").all_text_contents()) <= set(clusters["name"])
        page.mouse.click(*on_screen(page, drawn(page).iloc[0]))
        expect(page.locator("#card")).to_contain_text(f"of level {level}:")
        expect(page.locator("#tree [aria-current]")).to_be_visible()
        assert len(drawn(page, "highlighted")) == sizes[drawn(page, "highlighted")["color"][0]]


def test_colours_follow_the_views_the_batches_and_the_sheet(page, data):
    page.select_option("#colour", "missing views")
    assert drawn(page)["color"].nunique() == len(np.unique(data.mask, axis=0))
    expect(page.locator("#legend")).to_contain_text("no second")
    page.select_option("#colour", "batch")
    assert drawn(page)["color"].value_counts().tolist() == [120, 120]
    page.select_option("#colour", "age")
    assert drawn(page)["color"].nunique() > 100
    assert page.locator("#legend span").all_text_contents()[::5] == ["0", "120"]


def test_users_text_stays_text_everywhere(page, data):
    page.select_option("#colour", ODD)
    expect(page.locator("#legend")).to_contain_text(ODD)
    page.fill("#search", "<img")
    page.locator("#results button").last.click()
    expect(page.locator("#tip")).to_contain_text(f"{ODD}\nall about {TOPICS[data.labels[0]]}{ODD}")
    expect(page.locator("#card")).to_contain_text(ODD)
    assert page.locator("#explorer img, #explorer script").count() == 0


def test_names_from_markers_stay_text_and_a_narrow_window_does_not_overflow(
    browser, data, tmp_path
):
    with opened(browser, reported(tmp_path, data, n_resamples=0), width=360) as page:
        expect(page.locator("#tree")).to_contain_text(ODD)
        expect(page.locator("#card h3")).to_contain_text(ODD)
        expect(page.locator("#names")).to_contain_text("</script>")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("#map").bounding_box()["width"] > 300


def test_the_keyboard_and_the_wheel_do_everything(page):
    whole = np.array(extent(page))
    page.focus("#map")
    page.keyboard.press("+")
    page.keyboard.press("ArrowRight")
    zoomed = np.array(extent(page))
    assert np.ptp(zoomed, axis=1) == pytest.approx(np.ptp(whole, axis=1) * 2 / 3)
    assert zoomed[0].mean() > whole[0].mean()
    page.keyboard.press("0")
    assert extent(page) == pytest.approx(whole)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#tree [aria-current]")).to_be_focused()
    assert 0 < len(drawn(page, "highlighted")) < 240
    page.keyboard.press("Escape")
    assert drawn(page, "highlighted").empty
    names = page.locator("#names").inner_html()
    page.hover("#map")
    page.mouse.wheel(0, -300)
    expect(page.locator("#names")).not_to_have_js_property("innerHTML", names)
    assert np.ptp(extent(page)[0]) < np.ptp(whole[0])


def test_of_many_samples_the_map_keeps_the_small_clusters(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(explain, "MOST_POINTS", 400)
    monkeypatch.setattr(explain.layout, "N_LANDMARKS", 200)
    data = planted(2000, 4, rate=0)
    data = data.take(np.flatnonzero((data.labels < 3) | (np.cumsum(data.labels == 3) <= 25)))
    with opened(browser, reported(tmp_path, data, n_resamples=0)) as page:
        sizes = drawn(page)["color"].value_counts()
        assert sizes.min() == 25 and 300 < sizes.sum() < 450
        expect(page.locator(".lead")).to_contain_text(f"have {sizes.sum()} of the samples")


def test_dots_that_others_cover_are_drawn_only_after_zooming_in(
    browser, data, tmp_path, monkeypatch
):
    # Each sample is drawn 50 times, and its copies fill a square of a pixel or two.
    def crowded(points, places, leaves):
        rows = np.arange(len(points)).repeat(50)
        shifts = np.random.default_rng(0).integers(100, size=(len(rows), 2))
        return points_of(points.iloc[rows], places[rows] + shifts, leaves[rows])

    points_of = explorer._points
    monkeypatch.setattr(explorer, "_points", crowded)
    with opened(browser, reported(tmp_path, data, n_resamples=0)) as page:
        assert 240 < len(drawn(page)) < 3000 and drawn(page)["color"].nunique() == 4
        for _ in range(12):
            page.press("#map", "+")
        page.wait_for_function(f"() => {PLOT}('samples').data.x.length > 11_000")


@pytest.mark.usefixtures("rough_figures")
@pytest.mark.parametrize("has_embedding", [True, False])
def test_a_run_that_was_never_explained_has_a_page(browser, data, tmp_path, has_embedding):
    clustered(tmp_path, data, n_clusters=4)
    dmvc.load_model(tmp_path).save(tmp_path / "model.zarr", overwrite=True, samples=has_embedding)
    with opened(browser, dmvc.write_report(tmp_path)) as page:
        expect(page.locator(".lead")).to_contain_text("was not tested")
        assert page.locator("#names span").count() == 4 * has_embedding
        page.locator("#tree [data-node]").first.click()
        expect(page.locator("#card li").first).to_contain_text("item")
