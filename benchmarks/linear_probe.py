"""Fine-tuning a transformer from a random classifier and from a linear probe."""

import operator
from dataclasses import replace
from statistics import fmean

from measuring import BenchmarkConfig, format_mean_and_interval, print_row

from dgtune.config.backbone_planner import DEFAULT_FROZEN_BACKBONE
from dgtune.data.catalog import open_dataset
from dgtune.models.baselines import evaluate_baseline
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.trainer import Trainer, get_default_device


def benchmark_linear_probe(config: BenchmarkConfig) -> None:
    """One ERM trial for each start and test domain, on the PACS in `--sample-dir`."""
    device, domains = get_default_device(), open_dataset("PACS", config.sample_dir).domains
    training = TrainingConfig(
        DEFAULT_FROZEN_BACKBONE, steps=150, image_size=112, augment=True, interpolation="bicubic", min_relative_std=1e-6
    )
    accuracies: dict[str, list[float]] = {"frozen probe": [], "random start": [], "probe start": []}
    for domain in domains:
        seen_domains = tuple(other for other in domains if other != domain)
        data = DataConfig("PACS", seen_domains, (domain,), data_dir=str(config.sample_dir), split_method="stratified")
        evaluations = [evaluate_baseline("linear", data, training.get_frozen_config(), device)]
        for linear_probe in False, True:
            spec = TrialSpec(data, replace(training, linear_probe=linear_probe), "ERM", {"batch_size": 4, "lr": 5e-6})
            trainer = Trainer(spec, device)
            trainer.train_until(training.steps)
            evaluations += trainer.evaluate()
        for values, evaluation in zip(accuracies.values(), evaluations, strict=True):
            values.append(100 * evaluation.test.accuracy)
        print_row(f"Accuracy on {domain}", ", ".join(f"{name} {values[-1]:.1f}" for name, values in accuracies.items()))
    print_row("Mean", ", ".join(f"{name} {fmean(values):.1f}" for name, values in accuracies.items()))
    differences = map(operator.sub, accuracies["probe start"], accuracies["random start"])
    print_row("Probe start against random start", format_mean_and_interval(differences))
