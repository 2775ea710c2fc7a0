"""Print how often the shift check warns, by batch size, on held-out sites and on foreign inputs."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from dgtune.data.catalog import open_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import Dataset
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.digits import read_mnist
from dgtune.data.images import ImageFiles
from dgtune.data.table_file import read_table
from dgtune.data.table_fitting import fit_table_encoder
from dgtune.deployment.inference import InferenceEngine
from dgtune.deployment.model_directory import ExportedModel
from dgtune.deployment.shift import DistanceAccumulator, FeatureSummary, fit_feature_summary
from dgtune.deployment.training_data import sample_domains
from dgtune.models.backbones import get_interpolation
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.factory import assemble_model
from dgtune.models.frozen import compute_frozen_features
from dgtune.models.trainer import Trainer, get_default_device

# One held-out site's summary of the other sites, and features by the name of the input.
Case = tuple[FeatureSummary | None, dict[str, np.ndarray]]

BATCH_SIZES = (1, 2, 5, 10, 30)
BATCH_COUNT = 50
FOREIGN_IMAGE_COUNT = 30
FOREIGN_KINDS = ("blurred gray noise", "digits", "color noise")
FINE_TUNING = TrainingConfig("resnet18.tv_in1k", steps=60, image_size=64, precision="float32")


def list_seen_domains(dataset: Dataset, test_domain: str) -> tuple[str, ...]:
    return tuple(domain for domain in dataset.domains if domain != test_domain)


def summarize(dataset: Dataset, test_domain: str, features: np.ndarray) -> FeatureSummary | None:
    samples = sample_domains(dataset, list_seen_domains(dataset, test_domain))
    return fit_feature_summary([features[indices] for indices in samples], dataset.kind == "images")


def generate_table_cases(path: Path, columns: ColumnSelection) -> Iterator[Case]:
    dataset, frame = open_dataset(path, columns=columns), pd.read_csv(path, na_values="?")
    numeric_names = list(frame.select_dtypes("number"))
    tables = {
        "held-out site": dataset.inputs,
        "every number × 10": read_table(frame.assign(**10 * frame[numeric_names]), dataset.inputs.names),
        "age × 12": read_table(frame.assign(age=12 * frame["age"]), dataset.inputs.names),
    }
    for code, domain in enumerate(dataset.domains):
        encoder = fit_table_encoder(dataset.inputs, np.flatnonzero(dataset.domain_codes != code))
        rows = dataset.get_domain_indices(domain)
        inputs = {name: encoder.transform(table.select_rows(rows)) for name, table in tables.items()}
        yield summarize(dataset, domain, encoder.transform(dataset.inputs)), inputs


def write_foreign_images(data_dir: Path, directory: Path) -> ImageFiles:
    random, digits = np.random.RandomState(1), read_mnist(data_dir / "MNIST/raw")[0]
    indices = range(FOREIGN_IMAGE_COUNT)
    images = [
        *(Image.fromarray(random.randint(256, size=(8, 8), dtype=np.uint8)).resize((224, 224)) for _ in indices),
        *(Image.fromarray(digits[index]) for index in indices),
        *(Image.fromarray(random.randint(256, size=(224, 224, 3), dtype=np.uint8)) for _ in indices),
    ]
    paths = [str(directory / f"{index}.png") for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return ImageFiles(paths)


def generate_image_cases(data_dir: Path, foreign_files: ImageFiles, frozen_backbone: str | None) -> Iterator[Case]:
    """With no `frozen_backbone`, a network is fine-tuned for each test domain."""
    dataset, device = open_dataset("PACS", data_dir), get_default_device()
    for domain in dataset.domains:
        if frozen_backbone:
            preprocessing = ImagePreprocessing(224, get_interpolation(frozen_backbone))
            features, foreign_features = (
                compute_frozen_features(files, frozen_backbone, None, preprocessing, device)
                for files in (dataset.inputs, foreign_files)
            )
        else:
            data = DataConfig("PACS", list_seen_domains(dataset, domain), data_dir=str(data_dir))
            trainer = Trainer(TrialSpec(data, FINE_TUNING, "ERM", {"batch_size": 8, "lr": 1e-4}), device)
            trainer.train_until(FINE_TUNING.steps)
            engine = InferenceEngine(ExportedModel(assemble_model(trainer.serialize_weights("plain"), FINE_TUNING)))
            features, foreign_features = map(engine.compute_shift_features, (dataset.inputs, foreign_files))
        inputs = {"held-out site": features[dataset.get_domain_indices(domain)]}
        inputs |= zip(FOREIGN_KINDS, np.split(foreign_features, len(FOREIGN_KINDS)), strict=True)
        yield summarize(dataset, domain, features), inputs


def is_flagged(summary: FeatureSummary, features: np.ndarray) -> bool:
    accumulator = DistanceAccumulator(summary.whitening)
    accumulator.add_batch(features)
    return summary.compute_shift_score(accumulator) > 1


def print_rates(model_name: str, cases: Iterator[Case]) -> None:
    random, flags = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    for summary, inputs in cases:
        for name, features in inputs.items():
            flags[name]["all"].append(is_flagged(summary, features))
            for size in (size for size in BATCH_SIZES if size <= len(features)):
                batches = (random.choice(features, size, replace=False) for _ in range(BATCH_COUNT))
                flags[name][size] += [is_flagged(summary, batch) for batch in batches]
    for name, by_size in flags.items():
        rates = " | ".join(f"{100 * np.mean(by_size[size]):.1f}" for size in BATCH_SIZES)
        print(f"| {model_name} | {name} | {rates} | {sum(by_size['all'])} of {len(by_size['all'])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="contains MNIST and a small PACS")
    parser.add_argument("--table-dir", type=Path, required=True, help="contains heart.csv and autism.csv")
    arguments = parser.parse_args()
    data_dir = arguments.data_dir.absolute()
    torch.set_num_threads(1)
    print(f"| Model | Input | {' | '.join(map(str, BATCH_SIZES))} | All rows |")
    print(f"| --- | --- |{' ---: |' * (len(BATCH_SIZES) + 1)}")
    for name, columns in ("heart", ColumnSelection("disease", "hospital")), ("autism", ColumnSelection("asd", "site")):
        print_rates(name, generate_table_cases(arguments.table_dir / f"{name}.csv", columns))
    with tempfile.TemporaryDirectory() as directory:
        foreign_files = write_foreign_images(data_dir, Path(directory))
        for backbone in "vit_small_patch14_dinov2.lvd142m", "resnet18.tv_in1k", None:
            print_rates(backbone or "fine-tuned ResNet-18", generate_image_cases(data_dir, foreign_files, backbone))


if __name__ == "__main__":
    main()
