"""Saved views of MLflow's runs table, whose default view collapses every run and shows no metric."""

import json
from urllib.parse import quote, urlencode

from dgtune.store.manifest import Manifest
from dgtune.utils.grouping import deduplicate

PICKS_VIEW, TRIALS_VIEW, LEADERBOARD_VIEW = VIEW_NAMES = ("Picks", "Trials", "Leaderboard")
# MLflow limits an experiment tag to 5,000 characters.
_MAX_HYPERPARAMETER_COLUMNS = 16
# The run name, and the creation time, which cannot be hidden and is narrowed to its status icon.
_FIXED_COLUMN_WIDTHS = {"attributes.`Run Name`": 300, "runDateAndNestInfo": 50}
_CHARACTER_WIDTH_PIXELS = 7.5
_CELL_PADDING_PIXELS = 40


def format_link(path: str, **query: str) -> str:
    """Return a URL fragment of the MLflow UI. Without `workflowType`, the UI opens in its GenAI mode."""
    return f"#/{path}?{urlencode({'workflowType': 'machine_learning', **query}, quote_via=quote)}"


def get_view_links(experiment_id: str) -> dict[str, str]:
    return {name: format_link(f"experiments/{experiment_id}/runs", viewStateShareKey=name) for name in VIEW_NAMES}


def build_view_tags(manifest: Manifest) -> dict[str, str]:
    """Build the experiment tags in which MLflow's Views menu stores saved views."""
    cells = list(manifest.budgets_by_cell)
    names = ["dataset"] * (len(manifest.datasets) > 1) + ["algorithm", "backbone", "test_domain", "seed"]
    cell_columns = {
        f"params.`{name}`": _get_column_width(name, *(str(getattr(cell, name)) for cell in cells)) for name in names
    }
    splits = ["validation", *["test"] * any(cell.test_domain is not None for cell in cells)]
    accuracy_columns = _build_columns("metrics", *(f"selected_{split}_accuracy" for split in reversed(splits)))
    auroc_columns = _build_columns("metrics", *(f"selected_{split}_auroc" for split in reversed(splits)))
    loss_column = _build_columns("metrics", "selected_loss")
    checkpoint_columns = _build_columns("params", "trial", "step", "variant")
    hyperparameter_columns = _build_columns("params", *_list_hyperparameters(manifest), minimum_width=110)
    views = {
        # A sort by any column other than time also flattens the nested runs.
        PICKS_VIEW: (
            "tags.kind = 'pick'",
            "tags.`cell`",
            {"params.`rule`": 150} | cell_columns | accuracy_columns | loss_column | checkpoint_columns,
        ),
        TRIALS_VIEW: (
            "tags.kind = 'trial'",
            "metrics.`selected_loss`",
            cell_columns | {"tags.`state`": 110} | loss_column | hyperparameter_columns | accuracy_columns,
        ),
        LEADERBOARD_VIEW: (
            "tags.leaderboard = 'true'",
            "tags.`split`",
            {"tags.`winner`": 90} | cell_columns | {"params.`algorithm`": 150} | accuracy_columns | auroc_columns,
        ),
    }
    tags = {}
    for name, (search_filter, sort_column, columns) in views.items():
        # MLflow applies a width only to a column that `columnOrder` lists.
        widths = _FIXED_COLUMN_WIDTHS | columns
        state = {
            "searchFilter": search_filter,
            "orderByKey": sort_column,
            "orderByAsc": True,
            "selectedColumns": list(columns),
            "columnOrder": list(widths),
            "columnWidths": widths,
        }
        envelope = {"name": name, "createdAt": int(1000 * manifest.created), "state": json.dumps(state)}
        tags[f"mlflow.sharedViewState.{name}"] = json.dumps(envelope)
    return tags


def _list_hyperparameters(manifest: Manifest) -> list[str]:
    """List the hyperparameters of all search spaces, those that more of the spaces share first."""
    backbones = [backbone for dataset in manifest.datasets.values() for backbone in dataset.backbones.values()]
    names = [name for backbone in backbones for space in backbone.search_spaces.values() for name in space]
    return sorted(deduplicate(names), key=names.count, reverse=True)[:_MAX_HYPERPARAMETER_COLUMNS]


def _build_columns(kind: str, *names: str, minimum_width: int = 0) -> dict[str, int]:
    return {f"{kind}.`{name}`": max(_get_column_width(name), minimum_width) for name in names}


def _get_column_width(*texts: str) -> int:
    return round(_CHARACTER_WIDTH_PIXELS * max(map(len, texts))) + _CELL_PADDING_PIXELS
