"""Print benchmark rows as a Markdown table. Run it with nothing else on the machine."""

import argparse
import importlib
import tempfile
from pathlib import Path

import torch
from measuring import BenchmarkConfig, print_row

from dgtune.utils.hardware import get_cpu_count

MODULES = {
    "cnn": "trials",
    "resnet": "trials",
    "algorithms": "steps",
    "averaging": "steps",
    "linear_probe": "linear_probe",
    "search": "search",
    "precision": "sweeps",
    "orchestration": "sweeps",
    "many_trials": "sweeps",
    "deployment": "commands",
    "table_commands": "commands",
    "soup": "commands",
    "many_algorithms": "commands",
    "many_images": "commands",
    "start_up": "small_data",
    "heart": "small_data",
    "demo": "small_data",
    "frozen": "small_data",
    "feature_precision": "feature_precision",
    "many_domains": "domains",
    "planning": "domains",
    "heart_accuracy": "accuracy",
    "demo_accuracy": "accuracy",
    "frozen_accuracy": "accuracy",
    "many_domains_accuracy": "accuracy",
    "gpu": "gpu",
}


def get_absolute_path(text: str) -> Path:
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(MODULES)}; default: all but gpu")
    parser.add_argument("--data-dir", type=get_absolute_path, required=True, help="with MNIST and PACS")
    parser.add_argument("--sample-dir", type=get_absolute_path, help="with a small PACS; default: --data-dir")
    parser.add_argument("--domainbed", type=get_absolute_path, help="a checkout of DomainBed that runs in this Python")
    parser.add_argument("--paper", type=get_absolute_path, help="a checkout of the paper's fork, likewise")
    parser.add_argument("--weights", help="a file of ResNet-50 weights, for the gpu rows on a machine with no network")
    parser.add_argument("--table-dir", type=get_absolute_path, help="with heart.csv and autism.csv")
    parser.add_argument("--output-dir", type=get_absolute_path, help="keeps the accuracy rows' sweeps, to resume them")
    parser.add_argument("--baseline", type=get_absolute_path, help="a directory with another version's dgtune package")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(MODULES):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    if "gpu" in arguments.rows and not torch.cuda.is_available():
        parser.error("there is no CUDA device here")
    print("| Work | Measured |\n| --- | --- |")
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else torch.cpu.get_capabilities().get("cpu_name")
    print_row("Machine", f"{name}, {get_cpu_count()} cores, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        sample_dir = arguments.sample_dir or arguments.data_dir
        output_directory = arguments.output_dir or Path(temporary_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        config = BenchmarkConfig(
            arguments.data_dir,
            sample_dir,
            arguments.domainbed,
            arguments.paper,
            Path(temporary_directory),
            output_directory,
            arguments.weights,
            arguments.table_dir,
            arguments.baseline,
        )
        for name in arguments.rows or [name for name in MODULES if name != "gpu"]:
            getattr(importlib.import_module(MODULES[name]), f"benchmark_{name}")(config)


if __name__ == "__main__":
    main()
