import numpy as np
import pytest
import torch
from PIL import Image

from dgtune.data.decode import ImagePreprocessing
from dgtune.data.images import ImageFiles
from dgtune.deployment import inference
from dgtune.deployment.model_directory import ExportedModel, write_model
from dgtune.deployment.prediction import predict
from dgtune.deployment.shift import fit_feature_summary
from dgtune.models.factory import DeployableModel
from dgtune.models.model_config import ModelConfig


@pytest.mark.parametrize("frozen, head", [(False, "linear"), (True, "marginal")])
def test_a_model_exported_from_the_gpu_predicts_equally_on_both_devices(tmp_path, monkeypatch, frozen, head):
    (images := tmp_path / "images").mkdir()
    paths, random = [str(images / f"{index}.png") for index in range(40)], np.random.RandomState(0)
    for path in paths:
        Image.fromarray(random.randint(256, size=(4, 4, 3), dtype=np.uint8)).save(path)
    torch.manual_seed(0)
    options = {"image_preprocessing": ImagePreprocessing(64), "inverse_temperature": 3.0}
    module = DeployableModel(ModelConfig("resnet18", frozen, head, (3, 64, 64), (0.5,), (0.25,), ("a", "b"), **options))
    features = inference.InferenceEngine(ExportedModel(module)).compute_shift_features(ImageFiles(paths))
    (directory := tmp_path / "model").mkdir()
    write_model(ExportedModel(module, feature_summary=fit_feature_summary([features], True)), directory, selection={})
    on_gpu = predict(directory, images)
    monkeypatch.setattr(inference, "get_default_device", lambda: torch.device("cpu"))
    on_cpu = predict(directory, images)
    assert len(on_gpu.rows) == 40 and on_gpu.warnings == on_cpu.warnings == []
    np.testing.assert_allclose(on_gpu.probabilities, on_cpu.probabilities, atol=1e-4)
