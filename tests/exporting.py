"""Helpers for deployment tests: small datasets, a fast partial export, and running an export without dgtune."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
from helpers import get_free_port, wait_until
from PIL import Image

from dgtune.comparison.recommendation import recommend_model
from dgtune.deployment.checkpoints import CheckpointRestorer
from dgtune.deployment.export import add_feature_summary
from dgtune.deployment.model_directory import write_weights
from dgtune.store.sweep import open_sweep

SMALL_SWEEP = {"test_domain": "none", "trials": 1, "steps": 30, "eval_every": 15}
TABLE_COLUMNS = {"label_column": "disease", "domain_column": "hospital"}


def restore_checkpoint(out, rule=None, cells=None):
    sweep = open_sweep(out)
    selection = recommend_model(sweep, cells, rule).selection
    return selection, CheckpointRestorer(sweep, selection, None).restore_checkpoint()


def export_weights(out, directory, rule=None):
    """Write the files that `dgtune predict` reads, and return the selection. `torch.export` and MLflow are slow."""
    selection, restored = restore_checkpoint(out, rule)
    directory.mkdir()
    write_weights(add_feature_summary(restored)[0], directory, selection={})
    return selection


def get_recorded_validation(out, selection):
    return open_sweep(out).get_records(selection.cell)[selection.trial].get_evaluation(selection.checkpoint).validation


def create_patient_table(row_count=300, seed=0):
    """Three hospitals, with a numeric, an integer, a categorical and an incomplete column."""
    random = np.random.RandomState(seed)
    has_disease = random.rand(row_count) < 0.4
    return pd.DataFrame(
        {
            "Blood Pressure": (120 + 15 * has_disease + 12 * random.randn(row_count)).round(1),
            "age": random.randint(30, 70, row_count) + 8 * has_disease,
            "smoker": np.where(random.rand(row_count) < 0.2 + 0.4 * has_disease, "daily", "never"),
            "glucose": np.where(random.rand(row_count) < 0.2, np.nan, (5 + random.randn(row_count)).round(2)),
            "hospital": np.resize(["east", "north", "west"], row_count),
            "disease": np.where(has_disease, "yes", "no"),
        }
    )


def write_image_tree(root, domains="abc", count_per_class=12, seed=0):
    """Write dark and light 8 x 8 noise images as root/DOMAIN/CLASS/INDEX.png."""
    random = np.random.RandomState(seed)
    for domain in domains:
        for label, offset in ("dark", 0), ("light", 120):
            (root / domain / label).mkdir(parents=True)
            for index in range(count_per_class):
                pixels = offset + random.randint(130, size=(8, 8, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(root / domain / label / f"{index:02}.png")
    return root


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def create_isolated_environment(directory):
    """Return environment variables under which importing dgtune, Ray or timm fails."""
    (stubs := directory / "stubs").mkdir()
    for name in "dgtune", "ray", "timm":
        (stubs / f"{name}.py").write_text("raise ImportError('not installed')")
    return os.environ | {"PYTHONPATH": str(stubs)}


def run_without_dgtune(model_directory, paths, scratch_directory):
    """Return the (path, label, confidence) rows that run_model.py prints."""
    command = [sys.executable, model_directory / "run_model.py", *paths]
    output = subprocess.check_output(command, env=create_isolated_environment(scratch_directory), text=True)
    rows = (line.split("\t") for line in output.splitlines())
    return [(path, label, float(confidence)) for path, label, confidence in rows]


@contextmanager
def serve_model(model_directory, scratch_directory):
    """Start `mlflow models serve`, and yield a function that posts JSON or CSV text and returns the predictions."""
    port = get_free_port()
    options = ["-m", model_directory, "--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]

    def is_ready():
        assert server.poll() is None
        with suppress(urllib.error.URLError), urllib.request.urlopen(f"http://127.0.0.1:{port}/ping"):
            return True

    def post_request(body):
        content, content_type = (body, "text/csv") if isinstance(body, str) else (json.dumps(body), "application/json")
        url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": content_type}
        try:
            with urllib.request.urlopen(urllib.request.Request(url, content.encode(), headers)) as response:
                return json.load(response)["predictions"]
        except urllib.error.HTTPError as error:
            raise ValueError(error.read().decode()) from error

    environment = create_isolated_environment(scratch_directory)
    command = ["mlflow", "models", "serve", *options]
    with subprocess.Popen(command, env=environment, cwd=scratch_directory, process_group=0) as server:
        try:
            wait_until(is_ready, "the model server")
            yield post_request
        finally:
            os.killpg(server.pid, signal.SIGKILL)
