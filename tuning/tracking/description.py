"""The Markdown description of a sweep's run and experiment: the result, links to the views and the next command."""

import shlex
import textwrap

from dgtune.comparison.compare import Comparison
from dgtune.comparison.markup import escape_markdown, format_markdown_table
from dgtune.comparison.model_tables import build_leaderboard_table, build_result_table, describe_recommendation
from dgtune.comparison.recommendation import format_export_command
from dgtune.comparison.tables import Table
from dgtune.store.sweep import Sweep, count_remaining_trials
from dgtune.tracking.views import format_link, get_view_links

# MLflow's limit for an experiment tag.
_MAX_LENGTH = 5000


def build_description(sweep: Sweep, comparison: Comparison, experiment_id: str, sweep_run_id: str) -> str:
    """The links come first, because MLflow shows only the first lines of a collapsed description."""
    links = get_view_links(experiment_id)
    links["Report"] = format_link(f"experiments/{experiment_id}/runs/{sweep_run_id}/artifacts/report.html")
    out, counts = str(sweep.storage.local_directory or sweep.storage), sweep.count_trials_by_state()
    blocks = ["**Runs:** " + " · ".join(f"[{title}]({link})" for title, link in links.items())]
    if remaining_count := count_remaining_trials(counts):
        blocks.append(f"{remaining_count:,} of {counts.total():,} trials have not finished. If the sweep has stopped:")
        blocks.append(_format_code_block(shlex.join(["dgtune", "run", "--out", out])))
    for recommendation in comparison.recommendations:
        blocks.append(f"**{escape_markdown(describe_recommendation(recommendation))}**")
        blocks.append(_format_table(build_result_table(recommendation)))
        blocks += [f"**Warning:** {escape_markdown(warning)}" for warning in recommendation.warnings]
        command = f"{format_export_command(out, recommendation)} --register NAME"
        blocks.append(f"To export and register it:\n\n{_format_code_block(command)}")
    for recommendation in comparison.recommendations:
        blocks.append(_format_table(build_leaderboard_table(comparison, recommendation.selection.dataset)))
    while len(description := "\n\n".join(blocks)) > _MAX_LENGTH:
        blocks.pop()
    return description


def _format_table(table: Table) -> str:
    return "\n\n".join([escape_markdown(table.title), format_markdown_table(table), escape_markdown(table.caption)])


def _format_code_block(text: str) -> str:
    return textwrap.indent(text, "    ")
