"""The model card: a model directory's README, written for the person who deploys the model."""

from dgtune.comparison.definitions import get_rule_definition
from dgtune.comparison.intervals import compute_accuracy_interval
from dgtune.comparison.markup import escape_markdown, format_markdown_table
from dgtune.comparison.model_tables import build_result_table, build_site_table
from dgtune.comparison.recommendation import Recommendation
from dgtune.comparison.tables import (
    Table,
    format_checkpoint,
    format_hyperparameters,
    format_interval,
    format_metric,
    format_percent,
)
from dgtune.data.decode import MAX_16_BIT_VALUE
from dgtune.data.table import format_names
from dgtune.data.table_encoder import CategoricalEncoding
from dgtune.deployment.model_directory import ExportedModel
from dgtune.deployment.standalone import Preprocessor
from dgtune.models.backbones import get_registered_function
from dgtune.rules import ObjectiveConfig
from dgtune.store.keys import Cell
from dgtune.store.sweep import Sweep
from dgtune.utils.text import format_count

_MAX_LISTED_NAMES = 50


def format_model_card(
    sweep: Sweep,
    cells: list[Cell],
    recommendation: Recommendation,
    objective_config: ObjectiveConfig,
    model: ExportedModel,
    caveats: list[str],
) -> str:
    """Return Markdown. `cells` are the candidates from which `recommendation` was selected."""
    selection = recommendation.selection
    domains = sweep.manifest.get_seen_domains(selection.cell)
    blocks = [
        f"# {escape_markdown(selection.dataset)} classifier",
        escape_markdown(
            f"Trained on {format_count(len(domains), 'site')}: {format_names(domains, _MAX_LISTED_NAMES)}."
        ),
        *(f"**Warning:** {escape_markdown(caveat)}" for caveat in caveats),
        "## Inputs and outputs",
        *map(escape_markdown, _describe_interface(model)),
        _format_commands(model),
        "## Expected performance on a new site",
        *_format_performance(sweep, recommendation),
        "## Limits",
        "\n".join(f"- {escape_markdown(limit)}" for limit in _list_limits(model)),
        "## Selection",
        *map(escape_markdown, _describe_selection(sweep, cells, recommendation, objective_config, model)),
    ]
    return "\n\n".join(blocks) + "\n"


def _describe_interface(model: ExportedModel) -> list[str]:
    config = model.config
    if preprocessing := config.image_preprocessing:
        inputs = f"image files of any size, converted to RGB and resized to {preprocessing.size} px square."
        if 0 < preprocessing.white_level < MAX_16_BIT_VALUE:
            inputs += f" In a 16-bit image, values above {preprocessing.white_level} are clipped."
    elif encoder := config.table_encoder:
        categorical = [column.name for column in encoder.encodings if isinstance(column, CategoricalEncoding)]
        numeric = [name for name in encoder.column_names if name not in categorical]
        inputs = "a table. Columns are matched by name, others are ignored, and cells can be missing."
        for kind, names in ("Numeric", numeric), ("Categorical", categorical):
            inputs += f" {kind} columns: {format_names(names, _MAX_LISTED_NAMES)}." if names else ""
    else:
        inputs = f"{Preprocessor(model.create_metadata()).describe_inputs()}."
    return [
        f"Input: {inputs}",
        f"Output: a label and its probability. The classes are {format_names(config.classes, _MAX_LISTED_NAMES)}.",
    ]


def _format_commands(model: ExportedModel) -> str:
    plugin_option = " --plugin PLUGIN_FILE" if get_registered_function(model.config.backbone) else ""
    commands = [
        f"dgtune predict MODEL_DIR INPUT...{plugin_option}",
        f"dgtune evaluate MODEL_DIR LABELED_DATA{plugin_option}",
        "python MODEL_DIR/run_model.py INPUT...  # without dgtune",
        "mlflow models serve -m MODEL_DIR --env-manager local",
    ]
    return "\n".join(f"    {command}" for command in commands)


def _format_performance(sweep: Sweep, recommendation: Recommendation) -> list[str]:
    selection, estimate = recommendation.selection, recommendation.estimate
    validation = sweep.get_records(selection.cell)[selection.trial].get_evaluation(selection.checkpoint).validation
    rows = [
        [
            domain,
            f"{metrics.count or 0:,}",
            format_percent(metrics.accuracy),
            format_interval(compute_accuracy_interval(metrics)),
            format_metric(metrics, "balanced_accuracy"),
            format_metric(metrics, "auroc"),
        ]
        for domain, metrics in validation.domains.items()
    ]
    validation_table = Table(
        "This model on the validation examples of its training sites, %",
        ["site", "n", "accuracy", "95% interval", "balanced", "AUROC"],
        rows,
        caption="These examples selected the model, so the figures are optimistic.",
    )
    tables = [build_result_table(recommendation)]
    if estimate is None:
        introduction = "Not measured: the sweep held out no site."
    else:
        introduction = (
            "The whole procedure, search and selection, was run without each site below and then scored on it."
        )
        tables.append(build_site_table(estimate))
    if recommendation.validation_baselines:
        introduction += " Baselines: majority always predicts the most frequent class; linear is a logistic regression."
    return [introduction, *(block for table in [*tables, validation_table] for block in _format_table(table))]


def _format_table(table: Table) -> list[str]:
    blocks = f"**{escape_markdown(table.title)}**", format_markdown_table(table), escape_markdown(table.caption)
    return list(filter(None, blocks))


def _list_limits(model: ExportedModel) -> list[str]:
    limits = [
        "A site can differ from those above in ways that they do not show. Score labeled examples from it with "
        "dgtune evaluate before relying on the model.",
        "Every input gets one of the model's classes, even if it belongs to none of them.",
        "Probabilities are not calibrated."
        if model.config.inverse_temperature == 1
        else "Probabilities are calibrated on the training sites. At a site with other class frequencies they are not.",
    ]
    if model.feature_summary is not None:
        limits.append(
            "dgtune predict and dgtune evaluate warn when inputs are far from the training sites. The check is weak "
            "for fewer than 30 examples, and run_model.py and MLflow do not apply it."
        )
    if model.config.head == "marginal":
        limits.append("MTL infers the site from the examples of one input or request. Pass many, all from one site.")
    return limits


def _describe_selection(
    sweep: Sweep,
    cells: list[Cell],
    recommendation: Recommendation,
    objective_config: ObjectiveConfig,
    model: ExportedModel,
) -> list[str]:
    selection = recommendation.selection
    competing_cells = [cell for cell in cells if cell.split_key == selection.cell.split_key]
    trial_count = sum(
        record.key.is_search_trial for cell in competing_cells for record in sweep.get_records(cell).values()
    )
    candidates = f" in {len(competing_cells)} combinations of algorithm and backbone" if competing_cells[1:] else ""
    frozen = " (frozen backbone)" if model.config.frozen else ""
    paragraphs = [
        f"{selection.cell.describe(with_backbone=True)}{frozen}: {format_checkpoint(selection)}. It was selected by "
        f"the rule {selection.rule} from {format_count(trial_count, 'trial')}{candidates}. "
        f"{get_rule_definition(selection.rule, objective_config)}"
    ]
    if selection.variant != "soup":
        paragraphs.append(f"Hyperparameters: {format_hyperparameters(selection.hyperparameters)}.")
    return paragraphs
