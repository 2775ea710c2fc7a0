"""Held-out accuracy of the workloads that have a smaller budget than in the `--baseline` version, paired over cells."""

from pathlib import Path
from statistics import fmean

import pandas as pd
from measuring import BenchmarkConfig, format_mean_and_interval, print_row, time_command, write_sweep_file
from tables import get_table_settings, write_encoded_table

import dgtune
from dgtune.config.backbone_planner import DEFAULT_FROZEN_BACKBONE

# No default was chosen on these seeds.
_SEEDS = list(range(31, 41))
_TEST_SITE_COUNT = 10
_RULES = ("ce-mmd", "accuracy", "invariance")


def benchmark_heart_accuracy(config: BenchmarkConfig) -> None:
    arrays = write_encoded_table(config, "heart")
    baseline = _run_sweep(config, "heart-baseline", config.baseline, dataset=arrays, seed=_SEEDS)
    for name, settings in ("heart-csv", get_table_settings(config, "heart")), ("heart-npz", {"dataset": arrays}):
        _print_differences(_run_sweep(config, name, None, seed=_SEEDS, **settings), baseline)


def benchmark_demo_accuracy(config: BenchmarkConfig) -> None:
    _compare_versions(config, "demo", seed=_SEEDS[:5])


def benchmark_frozen_accuracy(config: BenchmarkConfig) -> None:
    """Both versions get the same backbone, so that only the search differs."""
    settings = {"dataset": "PACS", "data_dir": config.sample_dir, "freeze": True, "image_size": 224}
    _compare_versions(config, "frozen", backbone=DEFAULT_FROZEN_BACKBONE, seed=_SEEDS[:3], **settings)


def benchmark_many_domains_accuracy(config: BenchmarkConfig) -> None:
    """One trial with the same length and hyperparameters, since a default search takes the baseline days."""
    table = get_table_settings(config, "autism")
    sites = pd.read_csv(table["dataset"], dtype=str)[table["domain_column"]].value_counts().index
    _compare_versions(
        config,
        "many-domains",
        dataset=write_encoded_table(config, "autism"),
        test_domain=list(sites[:_TEST_SITE_COUNT]),
        algorithm=["CORAL", "MMD"],
        seed=_SEEDS[:2],
        trials=1,
        steps=300,
        eval_every=75,
        hyperparameters={"lr": 1e-3, "batch_size": 32, "weight_decay": 1e-4, "resnet_dropout": 0.0},
    )


def _compare_versions(config: BenchmarkConfig, name: str, **settings: object) -> None:
    baseline = _run_sweep(config, f"{name}-baseline", config.baseline, **settings)
    _print_differences(_run_sweep(config, name, None, **settings), baseline)


def _run_sweep(config: BenchmarkConfig, name: str, package_directory: Path | None, **settings: object) -> Path:
    assert config.baseline, "needs --baseline"
    out = config.output_directory / name
    time_command("run", write_sweep_file(out, **settings), package_directory=package_directory)
    return out


def _print_differences(out: Path, baseline_out: Path) -> None:
    for rule in _RULES:
        accuracies, baseline = _read_test_accuracies(out, rule), _read_test_accuracies(baseline_out, rule)
        assert accuracies.keys() == baseline.keys(), f"{out.name} and its baseline have different cells"
        difference = format_mean_and_interval(accuracies[cell] - baseline[cell] for cell in baseline)
        print_row(
            f"Held-out accuracy of `{rule}`, {out.name}, {len(baseline)} cells",
            f"{fmean(accuracies.values()):.1f} against {fmean(baseline.values()):.1f}: {difference}",
        )


def _read_test_accuracies(out: Path, rule: str) -> dict[tuple[str, str | None, int], float]:
    """In percent, by cell."""
    selections = dgtune.compare(out, rules=[rule]).selections
    return {(s.algorithm, s.test_domain, s.seed): 100 * s.test_accuracy for s in selections}
