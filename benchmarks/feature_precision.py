"""What a bfloat16 feature pass would save, and whether a float32 export would reproduce its validation results."""

import time

import numpy as np
import torch
from measuring import BenchmarkConfig, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dgtune.config.backbone_planner import DEFAULT_FROZEN_BACKBONE
from dgtune.data.batches import BatchLoader
from dgtune.data.catalog import open_dataset
from dgtune.data.decode import ImagePreprocessing
from dgtune.models.backbones import create_backbone, get_normalization


@torch.no_grad()
def benchmark_feature_precision(config: BenchmarkConfig) -> None:
    """On the PACS in `--sample-dir`. The head is fitted on the bfloat16 features of every second image."""
    dataset, backbone = open_dataset("PACS", config.sample_dir), create_backbone(DEFAULT_FROZEN_BACKBONE, (3, 224, 224))
    pixels = dataset.inputs.get_pixels(ImagePreprocessing(224, "bicubic"))
    loader = BatchLoader(pixels, get_normalization(DEFAULT_FROZEN_BACKBONE), torch.device("cpu"))
    features, seconds = [], []
    for uses_bfloat16 in True, False:
        start_time = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, uses_bfloat16):
            batches = map(backbone.eval(), loader.iterate_batches(np.arange(len(pixels))))
            features.append(torch.cat(list(batches)).float().numpy())
        seconds.append(time.perf_counter() - start_time)
    print_row(f"Features of {len(pixels):,} images", f"{seconds[0]:.0f} s in bfloat16, {seconds[1]:.0f} s in float32")
    head = make_pipeline(StandardScaler(), LogisticRegression(alpha=30)).fit(features[0][::2], dataset.labels[::2])
    recorded, exported = (head.predict_proba(values[1::2]) for values in features)
    losses = " against ".join(f"{log_loss(dataset.labels[1::2], values):.4f}" for values in (exported, recorded))
    print_row(
        "Validation of a float32 export against its bfloat16 record",
        f"{(exported.argmax(1) != recorded.argmax(1)).sum()} of {len(recorded):,} labels differ; "
        f"probabilities by up to {np.abs(exported - recorded).max():.3f}; cross-entropy {losses}",
    )
