"""What the report shows in headless Chromium."""

from dataclasses import replace
from pathlib import Path

import pytest
from browser import DESKTOP_VIEWPORT, PHONE_VIEWPORT, open_browser_page
from helpers import write_sweep
from playwright.sync_api import expect
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

import dgtune
from dgtune.comparison.compare import compare_sweep
from dgtune.models.results import ClassificationMetrics, Diagnostics, TestMetrics
from dgtune.report.page import render_report
from dgtune.store.keys import SOUP_NUMBER
from dgtune.store.records import TrialEndEvent, TrialState
from dgtune.store.sweep import open_sweep

MARKUP = "</script><img src=x onerror=document.title='changed'>"
SELECTION_MARKERS = ".scatterlayer .trace:last-child .point"


@pytest.fixture(scope="module")
def shared_page():
    with open_browser_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("request", lambda request: None if request.is_navigation_request() else errors.append(request.url))
        yield page, errors


@pytest.fixture
def page(shared_page):
    page, errors = shared_page
    errors.clear()
    page.set_viewport_size(DESKTOP_VIEWPORT)
    yield page
    assert errors == []


@pytest.fixture(scope="module")
def large_grid(tmp_path_factory):
    """Several algorithms, backbones, test domains and seeds."""
    out = tmp_path_factory.mktemp("grid")
    write_sweep(out, ("ERM", "IRM"), ("a", "b", MARKUP), seeds=(0, 1), trials=5, steps=6, backbones=("mlp", "cnn"))
    return dgtune.compare(out), Path(dgtune.write_report(out)).absolute().as_uri()


def open_report(page, sweep, directory):
    path = directory / "report.html"
    path.write_text(render_report(sweep, compare_sweep(sweep)))
    page.goto(path.as_uri())


def read_table(page, selector):
    return page.locator(f"{selector} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => (cell.querySelector('.label') ?? cell).textContent))"
    )


def read_traces(page, selector):
    return page.locator(selector).evaluate("chart => chart.data")


def assert_tooltips_match_table(page, chart_selector):
    chart, rows = page.locator(chart_selector), read_table(page, "#selections")
    chart.scroll_into_view_if_needed()
    # The scroll event hides the tooltip, and is dispatched with the next frame.
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    centers = chart.locator(SELECTION_MARKERS).evaluate_all(
        "all => all.map(m => [m.getScreenCTM().e, m.getScreenCTM().f])"
    )
    for (rule, *values), center in zip(rows, centers, strict=True):
        page.mouse.move(*center)
        entry = page.locator("#tooltip > div").filter(has=page.get_by_text(rule, exact=True))
        expect(entry).to_be_visible()
        assert entry.locator("dd").all_text_contents() == values
    expect(chart.locator(".hoverlayer")).to_be_hidden()


def assert_shows_cell(page, comparison, cell):
    selections = [selection for selection in comparison.selections if selection.cell == cell]
    expect(page.locator("#cell")).to_have_value(comparison.describe_cell(cell))
    assert [(row[1], row[3]) for row in read_table(page, "#selections")] == [
        (f"trial {selection.trial}, step {selection.step}", f"{100 * selection.test_accuracy:.1f}")
        for selection in selections
    ]
    assert read_traces(page, "#curves .chart:last-child")[-1]["y"] == [item.test_accuracy for item in selections]


def test_page_opens_with_the_best_model_and_sets_the_oracle_apart(page, large_grid):
    comparison, url = large_grid
    page.goto(url)
    (recommendation,) = comparison.recommendations
    best = recommendation.selection
    heading = page.locator("h2").first
    expect(heading).to_contain_text(f"{best.algorithm} on {best.backbone}, selected by ce-mmd (trial {best.trial},")
    expect(page.locator(".result pre")).to_be_in_viewport()
    assert read_table(page, ".result")[0][1].startswith(f"{100 * recommendation.estimate.test_metrics.accuracy:.1f}±")
    assert len(read_table(page, "details:has(summary:text('leaderboard'))")) == 4
    oracle_header = page.locator("#rules table").first.locator("th.oracle")
    expect(oracle_header).to_have_text("(oracle)")
    expect(oracle_header).to_have_css("font-style", "italic")
    defined_terms = page.locator("#rules dt").all_text_contents()
    assert set(page.locator("#rules table").first.locator("th").all_text_contents()[1:]) <= set(defined_terms)
    assert_shows_cell(page, comparison, best.cell)
    expect(page.locator("#importances .bars .point")).to_have_count(2)
    expect(page.locator("#importances-note")).to_contain_text("30 trials from 6 cells")
    expect(page.locator("#parallel .point")).to_have_count(5 * 3)
    expect(page.locator("#no-diagnostics")).to_be_visible()
    assert "changed" not in page.title() and page.locator("img").count() == 0


def test_tooltips_show_table_rows_and_the_cell_survives_navigation(page, large_grid):
    comparison, url = large_grid
    page.goto(url)
    first_cell, second_cell = comparison.cells[5], comparison.cells[-1]
    for cell in (first_cell, second_cell):
        page.select_option("#cell", label=comparison.describe_cell(cell))
    assert_tooltips_match_table(page, "#tradeoff")
    assert_tooltips_match_table(page, "#curves .chart:first-child")
    page.goto("about:blank")
    page.go_back()
    assert_shows_cell(page, comparison, second_cell)
    page.go_back()
    assert_shows_cell(page, comparison, first_cell)


def test_phone_width_hints_at_hidden_columns_and_keeps_legends_below_the_axes(page, large_grid):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("about:blank")
    page.goto(large_grid[1])
    expect(page.locator(".scroll-hint:has(+ .scroll > #selections)")).to_be_visible()
    containers = page.locator(".scroll:visible").evaluate_all(
        "all => all.map(box => [box.scrollWidth > box.clientWidth + 1, box.previousElementSibling.checkVisibility()])"
    )
    assert all(overflows == has_hint for overflows, has_hint in containers)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    axis_title, legend = (page.locator(name).bounding_box() for name in ("#tradeoff .xtitle", "#tradeoff-legend"))
    assert axis_title["y"] + axis_title["height"] <= legend["y"]


def test_outlier_averaged_selection_soup_folds_baselines_and_diagnostics(page, tmp_path):
    cell = create_cell(test_domain="fold 1")
    sites = {"c": ClassificationMetrics(0.25, count=40), "d": ClassificationMetrics(0.75, count=60)}
    averaged = create_evaluation(0.85, 0.40, 0.31, TestMetrics(0.55, count=100, domains=sites), "averaged", auroc=0.9)
    averaged.diagnostics = Diagnostics("test", ["no", MARKUP], [[30, 11], [34, 25]], [(0, 0), (1, 1)], [(0.7, 0.5, 9)])
    records = [
        create_record(cell, create_evaluation(0.7, 0.5, 0.3, test=0.2), averaged),
        create_record(cell, create_evaluation(0.9, 0.6, 0.2), number=1),
        create_record(cell, create_evaluation(0.6, 80.0, 0.1, test=0.9), number=2),
        create_record(cell, create_evaluation(0.8, 0.55, 0.3, variant="soup"), number=SOUP_NUMBER),
    ]
    baselines = [create_baseline("majority", 0.41, test_domain="fold 1")]
    open_report(page, create_sweep(records, baselines, ("mlp",), folds={"fold 1": ("c", "d")}), tmp_path)
    assert [row[:2] for row in read_table(page, ".result")] == [
        ["selected model", "55.0"],
        ["majority baseline", "41.0"],
    ]
    rows = {rule: values for rule, *values in read_table(page, "#selections")}
    assert rows["soup"][0] == "the soup of the best trials"
    assert rows["default-export"][0] == "trial 0, step 1, averaged weights"
    assert [row[:3] for row in read_table(page, "#metrics")][2:] == [
        ["test: c", "40", "25.0"],
        ["test: d", "60", "75.0"],
    ]
    curves = read_traces(page, "#curves .chart:last-child")
    assert (curves[1]["y"], curves[1]["line"]["dash"]) == ([0.55], "dash")
    assert curves[1]["line"]["color"] == curves[-1]["marker"]["color"][list(rows).index("default-export")]

    checkpoints, *_, markers = read_traces(page, "#tradeoff")
    low, high = page.locator("#tradeoff").evaluate("chart => chart.layout.xaxis.range")
    assert len(checkpoints["x"]) == 5 and low < min(checkpoints["x"]) and max(checkpoints["x"]) < high
    usable_positions = markers["x"][:-1]
    assert max(usable_positions) - min(usable_positions) > 0.4 * (high - low)

    expect(page.locator("#confusion .heatmap-label")).to_have_text(["30", "11", "34", "25"])
    expect(page.locator("#confusion .xtick text")).to_have_text(["no", MARKUP])
    expect(page.locator("#roc .js-line")).to_have_count(1)
    expect(page.locator("#reliability .point")).to_have_count(1)
    page.select_option("#rule", "accuracy")
    expect(page.locator("#no-diagnostics")).to_be_visible()
    expect(page.locator("#confusion")).to_be_hidden()


def test_no_test_domain_with_failed_and_diverged_trials(page, tmp_path):
    cell, failed_cell = create_cell(test_domain=None), create_cell("IRM", test_domain=None)
    diverged = create_record(cell, create_evaluation(cross_entropy=float("nan"), test=None), number=1)
    records = [
        create_record(cell, create_evaluation(test=None)),
        replace(diverged, end=TrialEndEvent(TrialState.DIVERGED)),
        replace(create_record(failed_cell), events=[], end=TrialEndEvent(TrialState.FAILED, error="out of memory")),
    ]
    open_report(page, create_sweep(records), tmp_path)
    expect(page.locator(".result summary")).to_contain_text("validation on the seen domains")
    expect(page.locator("#remarks")).to_contain_text("1 of 3 trials failed")
    expect(page.locator("#remarks")).to_contain_text("out of memory")
    expect(page.locator("#tradeoff-note")).to_contain_text("Not drawn: 1 checkpoint with a non-finite value")
    expect(page.locator("#curves .ytitle")).to_have_text(
        ["Validation cross-entropy", "Validation MMD", "Validation accuracy"]
    )
    assert page.locator(".oracle").count() == 0
    assert_tooltips_match_table(page, "#tradeoff")


def test_domainbed_output(page, shared, command):
    status, output, _ = command("report", shared / "reference/domainbed-sweep")
    assert (status, Path(output.strip()).name) == (0, "domainbed-sweep-report.html")
    page.goto(Path(output.strip()).absolute().as_uri())
    expect(page.locator("h2").first).to_contain_text("ERM, selected by accuracy")
    assert page.locator("pre").count() == 0
    expect(page.locator("#no-tradeoff")).to_be_visible()
    expect(page.locator("#no-diagnostics")).to_be_visible()
    expect(page.locator("#curves .ytitle")).to_have_text(["Validation accuracy", "Test accuracy"])
    assert_tooltips_match_table(page, "#curves .chart:last-child")


def test_3000_trials_in_one_cell(page, tmp_path):
    open_report(page, open_sweep(write_sweep(tmp_path, test_domains=["a"], trials=3000, steps=2)), tmp_path)
    expect(page.locator("#tradeoff-note")).to_contain_text("6,000 checkpoints")
    expect(page.locator("#importances-note")).to_contain_text("3,000 trials")
    assert len(read_traces(page, "#tradeoff")[0]["x"]) == 6000
    assert page.get_by_text("WebGL is not supported").count() == 0
    assert_tooltips_match_table(page, "#tradeoff")
