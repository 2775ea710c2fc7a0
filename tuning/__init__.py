"""Hyperparameter search and model selection for domain generalization."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Ray and MLflow read these once, at import, so they are set before any dgtune module can import either.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
# Under `uv run`, Ray would otherwise upload the working directory.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

if TYPE_CHECKING:
    from dgtune.cli.api import run as run
    from dgtune.comparison.compare import Comparison as Comparison
    from dgtune.comparison.compare import compare as compare
    from dgtune.comparison.dataframes import load_trials as load_trials
    from dgtune.config.settings import Settings as Settings
    from dgtune.data.catalog import register_dataset as register_dataset
    from dgtune.data.dataset import Dataset as Dataset
    from dgtune.deployment.evaluation import evaluate as evaluate
    from dgtune.deployment.export import export as export
    from dgtune.deployment.prediction import load as load
    from dgtune.deployment.prediction import predict as predict
    from dgtune.execution.scheduler import Scheduler as Scheduler
    from dgtune.execution.searcher import Searcher as Searcher
    from dgtune.execution.session import ray_session as ray_session
    from dgtune.models.algorithms import register_algorithm as register_algorithm
    from dgtune.models.backbones import register_backbone as register_backbone
    from dgtune.models.discrepancies import mmd as mmd
    from dgtune.models.discrepancies import register_discrepancy as register_discrepancy
    from dgtune.report.page import write_report as write_report
    from dgtune.rules import objective as objective
    from dgtune.rules import register_rule as register_rule
    from dgtune.runner import Outcome as Outcome
    from dgtune.utils.errors import DgtuneError as DgtuneError
    from dgtune.utils.errors import InputError as InputError

# Imported on first access, so that `import dgtune` loads neither PyTorch nor Ray.
_NAMES_BY_MODULE = {
    "cli.api": ("run",),
    "comparison.compare": ("Comparison", "compare"),
    "comparison.dataframes": ("load_trials",),
    "config.settings": ("Settings",),
    "data.catalog": ("register_dataset",),
    "data.dataset": ("Dataset",),
    "deployment.evaluation": ("evaluate",),
    "deployment.export": ("export",),
    "deployment.prediction": ("load", "predict"),
    "execution.scheduler": ("Scheduler",),
    "execution.searcher": ("Searcher",),
    "execution.session": ("ray_session",),
    "models.algorithms": ("register_algorithm",),
    "models.backbones": ("register_backbone",),
    "models.discrepancies": ("mmd", "register_discrepancy"),
    "report.page": ("write_report",),
    "rules": ("objective", "register_rule"),
    "runner": ("Outcome",),
    "utils.errors": ("DgtuneError", "InputError"),
}
__all__ = [name for names in _NAMES_BY_MODULE.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"dgtune.{module}"), name)
    raise AttributeError(f"module 'dgtune' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
