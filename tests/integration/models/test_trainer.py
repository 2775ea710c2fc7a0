import subprocess
import sys

import torch
from trials import create_spec, flatten_parameters, train_model, write_images

from dgtune.models.backbones import create_backbone
from dgtune.models.config import DataConfig


def test_averaging_changes_neither_plain_checkpoints_nor_pretrained_batch_norm(shared):
    data = DataConfig("PACS", ("cartoon", "photo"), data_dir=str(shared / "datasets"))
    training = {"backbone": "resnet18.tv_in1k", "steps": 3, "image_size": 64, "augment": True}
    without_average, with_average = (
        train_model(create_spec(data, "ERM", {"batch_size": 4, "lr": 1e-5}, average=average, **training), 3)
        for average in (False, True)
    )
    plain, averaged = with_average.evaluate()
    assert [plain] == without_average.evaluate()
    assert averaged.validation.cross_entropy != plain.validation.cross_entropy
    pretrained = create_backbone("resnet18.tv_in1k", (3, 64, 64))
    torch.testing.assert_close(list(with_average.networks["averaged"].buffers()), list(pretrained.buffers()))


def test_the_cnn_learns_color():
    data = DataConfig("ColoredDigits", ("+90%", "+80%"))
    spec = create_spec(data, "ERM", {"batch_size": 16}, backbone="cnn")
    assert train_model(spec, 25).evaluate()[0].validation.accuracy > 0.8


def test_the_cnn_takes_similar_steps_in_bfloat16_and_float32(tmp_path):
    updates = []
    for precision in "bfloat16", "float32":
        training = {"backbone": "cnn", "image_size": 8, "precision": precision}
        trainer = train_model(create_spec(write_images(tmp_path), "ERM", {"batch_size": 4}, **training))
        initial = flatten_parameters(trainer)
        trainer.train_until(2)
        updates.append(flatten_parameters(trainer) - initial)
    assert 0.9 < torch.cosine_similarity(*updates, dim=0) < 0.9999


def test_a_trial_trains_with_only_the_pytorch_stack(toy):
    script = f"""
import pkgutil, sys
blocked = "ray optuna mlflow pydantic msgspec cyclopts pandas pyarrow sklearn scipy"
sys.modules.update(dict.fromkeys(blocked.split()))
import torch, dgtune.data, dgtune.models
for package in dgtune.data, dgtune.models:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        __import__(module.name)
from dgtune.models.config import TrainingConfig, DataConfig, TrialSpec
from dgtune.models.trainer import Trainer
spec = TrialSpec(DataConfig({str(toy)!r}, ("a", "b"), ("c",)), TrainingConfig(steps=2), "IRM")
assert next(Trainer(spec, torch.device("cpu")).iterate_checkpoints())[0].validation.is_finite
print(*sorted({{name.split(".")[1] for name in sys.modules if name.startswith("dgtune.")}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["data", "models", "utils"]
