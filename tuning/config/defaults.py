"""Completing the user's settings: from the stored sweep, the demo and the paper's protocol."""

from pathlib import Path
from typing import Any

from dgtune.config.settings import Settings
from dgtune.data.catalog import DEMO, get_dataset_name, locate_dataset
from dgtune.store.manifest import Manifest
from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name, slugify

DEFAULT_TRIAL_COUNT = 20
_DEMO_SETTINGS: dict[str, Any] = {"algorithm": ["IRM", "VREx"], "trials": 5, "steps": 1000, "backbone": "mlp"}
_TWO_PHASE_DEMO_SETTINGS = {"search_space": "two-phase", "steps": 200}
_PAPER_SETTINGS = {"search": "random", "prune": False, "average": False, "objective": "ce-mmd", "discrepancy": "mmd"}
# These describe one invocation, or would make opening a sweep run code.
_UNSTORED_SETTINGS = {"out", "plugin", "time_budget", "concurrency", "cpus_per_trial", "gpus_per_trial", "verbose"}


def get_default_out(settings: Settings) -> Path:
    names = [slugify(get_dataset_name(locate_dataset(dataset))) for dataset in settings.dataset]
    return Path("runs") / ("-".join(names) or "demo")


def complete_settings(settings: Settings, stored: Manifest | None) -> Settings:
    """With no dataset named, the settings continue the stored sweep, or else run the demo."""
    values = settings.get_explicit_values()
    if not settings.dataset:
        values.pop("dataset", None)
        inherited = dict(stored.settings) if stored else {"dataset": [DEMO]}
        if settings.test_domain and "all" not in map(casefold_name, settings.test_domain):
            inherited.pop("folds", None)
        values = inherited | values
    settings = Settings.parse(values)
    if settings.protocol == "paper":
        for name, required in (_PAPER_SETTINGS | {"search_space": "default"}).items():
            value = values.get(name)
            if value is not None and casefold_name(str(value)) != casefold_name(str(required)):
                raise InputError(f"--protocol paper has {name} = {required}, which contradicts {name} = {value}.")
        values |= _PAPER_SETTINGS
    if [casefold_name(name) for name in settings.dataset] == [casefold_name(DEMO)]:
        overrides = {name: value for name, value in values.items() if value not in (None, [])}
        values = _get_demo_defaults(settings, stored) | overrides
    return Settings.parse(values)


def _get_demo_defaults(settings: Settings, stored: Manifest | None) -> dict[str, Any]:
    if stored is not None and DEMO in stored.datasets:
        return _DEMO_SETTINGS | {"steps": stored.settings.get("steps", _DEMO_SETTINGS["steps"])}
    if settings.algorithm or settings.protocol or settings.search_space == "default":
        return _DEMO_SETTINGS
    return _DEMO_SETTINGS | _TWO_PHASE_DEMO_SETTINGS


def get_stored_settings(settings: Settings) -> dict[str, Any]:
    values = settings.get_explicit_values()
    return {name: value for name, value in values.items() if name not in _UNSTORED_SETTINGS and value is not None}
