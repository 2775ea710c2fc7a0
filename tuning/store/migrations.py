"""Conversion of decoded format-1 documents to format 2. It happens in memory, and never rewrites a file."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

Document = dict[str, Any]

_PLUGIN_KEY = "the plug-in's code"


def migrate_manifest(manifest: Document) -> Document:
    """Format 1 has one backbone per dataset, and no backbone in its cells or paths."""
    datasets, plugin_modules = {}, {}
    for name, dataset in manifest["datasets"].items():
        search_spaces = {}
        for algorithm, space in manifest["algorithms"].get(name, {}).items():
            plugin_modules[f"algorithm {algorithm}"] = space.pop(_PLUGIN_KEY, None)
            search_spaces[algorithm] = {
                key: dimension | {"type": "choice" if "options" in dimension else "range"}
                for key, dimension in space.items()
            }
        training = dataset.pop("recipe")
        backbone = {
            "training": training,
            "weights_digest": dataset.pop("weights_digest"),
            "directory": "",
            "search_spaces": search_spaces,
        }
        datasets[name] = dataset | {"backbones": {training["backbone"]: backbone}}
    for budget in manifest["budgets"]:
        (budget["cell"]["backbone"],) = datasets[budget["cell"]["dataset"]]["backbones"]
    policy, settings = manifest["policy"], manifest["settings"]
    used_all = "all" in (name.strip().lower() for name in settings.get("algorithm", ()))
    return manifest | {
        "format": 2,
        "search": policy | policy["weights"] | {"method": policy["search"]},
        "datasets": datasets,
        "plugin_modules": plugin_modules,
        "all_algorithms": [key.removeprefix("algorithm ") for key in plugin_modules] if used_all else [],
        "settings": {name: value for name, value in settings.items() if value is not None},
    }


def migrate_events(events: list[Document], backbones: Mapping[str, str]) -> list[Document]:
    """Migrate a trial's events in place. `backbones` maps each dataset to its format-1 backbone."""
    for event in events:
        if event["event"] == "started":
            event["format"] = 2
            cell = event["key"]["cell"]
            cell["backbone"] = backbones.get(cell["dataset"], "")
        for evaluation in event.get("evaluations", ()):
            validation = evaluation["seen"]
            validation["variant"] = "averaged" if validation.pop("averaged") else "plain"
            balanced_accuracies = [domain["balanced_accuracy"] for domain in validation["domains"].values()]
            if None not in balanced_accuracies:
                validation["balanced_accuracy"] = fmean(balanced_accuracies)
    return events
