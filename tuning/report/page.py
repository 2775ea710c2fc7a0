"""The report: one HTML file that loads no other resource."""

from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from dgtune.comparison.compare import Comparison, compare_sweep, open_results
from dgtune.comparison.definitions import get_rule_definition
from dgtune.comparison.model_tables import (
    build_recommendation_tables,
    describe_model,
    describe_worst_site,
)
from dgtune.comparison.recommendation import Recommendation, format_export_command
from dgtune.comparison.remarks import get_remarks
from dgtune.comparison.rule_tables import build_rule_tables
from dgtune.comparison.tables import format_checkpoint, format_hyperparameters, format_rule
from dgtune.report import REPORT_FILE
from dgtune.report.page_data import build_page_data
from dgtune.report.terms import find_definitions
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep, pause_garbage_collection
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.plugins import load_plugins
from dgtune.utils.text import format_count

# In dependency order. They are concatenated into one script.
_SCRIPT_FILES = (
    "elements.js",
    "plotting.js",
    "scale.js",
    "checkpoint_charts.js",
    "hyperparameter_charts.js",
    "diagnostic_charts.js",
    "page.js",
)
# A table with more rows is collapsed, unless it is the first of its section.
_MAX_EXPANDED_ROWS = 12


def write_report(
    out: str | Path,
    to: str | Path | None = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    plugins: Iterable[str | Path] = (),
) -> str:
    """Write the HTML report of a sweep or of DomainBed's output directory.

    Args:
        out: The sweep's directory or URI, or DomainBed's output directory.
        to: The file to write, ending in `.html`. The default is `report.html` in the sweep's directory, or
            `NAME-report.html` in the working directory for DomainBed's output.
        alpha: α for `ce-mmd`. The default is the sweep's.
        beta: β for `ce-mmd`. The default is the sweep's.
        plugins: Plug-in files whose rules to include.

    Returns:
        The path or URI of the report.

    Example:
        >>> dgtune.write_report("runs/demo")
        'runs/demo/report.html'
    """
    load_plugins(plugins)
    if to is not None and Path(to).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is an HTML file, so --to must end in .html, which {to} does not.")
    # The records are freed before collection resumes, so the collector never scans them.
    with pause_garbage_collection():
        return _write_report_file(open_results(out), to, alpha, beta)


def _write_report_file(sweep: Sweep, to: str | Path | None, alpha: float | None, beta: float | None) -> str:
    comparison = compare_sweep(sweep, (), alpha, beta)
    if not comparison.selections:
        raise DgtuneError(f"{sweep.storage} has no checkpoint to report on yet.")
    # DomainBed's output directory is never written to.
    path = Path(to or f"{sweep.manifest.name}-{REPORT_FILE}") if to or sweep.is_external else None
    storage, name = (sweep.storage, REPORT_FILE) if path is None else (Storage(path.parent), path.name)
    storage.write(name, render_report(sweep, comparison).encode(), durable=False)
    return storage.describe(name)


def render_report(sweep: Sweep, comparison: Comparison) -> str:
    from plotly.offline import get_plotlyjs

    with pause_garbage_collection():
        data = build_page_data(sweep, comparison)
    rule_tables = build_rule_tables(comparison)
    rule_definitions = {format_rule(name): get_rule_definition(name, comparison.weights) for name in comparison.rules}
    trial_count = sum(not record.key.is_soup for record in sweep.get_all_records())
    best_models = [_describe_best_model(sweep, comparison, item) for item in comparison.recommendations]
    defined_terms = {term for model in best_models for term in model["definitions"]}
    rule_definitions |= {
        term: text for term, text in find_definitions(rule_tables).items() if term not in defined_terms
    }
    template = jinja2.Template(_read_asset("page.html"), autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        name=sweep.manifest.name,
        scope=f"{format_count(trial_count, 'trial')} in {format_count(len(sweep.cells), 'cell')}",
        best_models=best_models,
        rule_tables=rule_tables,
        rule_definitions=rule_definitions,
        remarks=get_remarks(comparison),
        cell_definitions=find_definitions((), "cell", "trial", "CE", "MMD"),
        max_expanded_rows=_MAX_EXPANDED_ROWS,
        # Without any "<", a name in the data cannot close the script element.
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        style=_read_asset("page.css"),
        script="\n".join(map(_read_asset, _SCRIPT_FILES)),
        plotly=get_plotlyjs(),
    )


def _describe_best_model(sweep: Sweep, comparison: Comparison, recommendation: Recommendation) -> dict[str, Any]:
    selection, estimate = recommendation.selection, recommendation.estimate
    result_table, *detail_tables = build_recommendation_tables(comparison, recommendation)
    properties = {
        "Algorithm": selection.algorithm,
        # DomainBed's records name a directory and no backbone.
        **({"Directory": selection.directory} if selection.directory else {"Backbone": selection.backbone}),
        "Rule": f"{selection.rule}. {get_rule_definition(selection.rule, comparison.weights)}",
        "Cell": comparison.describe_cell(selection.cell),
        "Checkpoint": format_checkpoint(selection),
        "Hyperparameters": format_hyperparameters(selection.hyperparameters),
    }
    return {
        "dataset": selection.dataset,
        "summary": describe_model(selection),
        "properties": {name: value for name, value in properties.items() if value},
        "result_table": result_table,
        "worst_site": estimate and describe_worst_site(estimate),
        "warnings": recommendation.warnings,
        "export_command": None if sweep.is_external else format_export_command(str(sweep.storage), recommendation),
        "detail_tables": detail_tables,
        "definitions": find_definitions([result_table, *detail_tables], "cell", *properties.values()),
    }


def _read_asset(name: str) -> str:
    return resources.read_text("dgtune.report", name, encoding="utf-8")
