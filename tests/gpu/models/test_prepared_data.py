import torch
from trials import CPU

from dgtune.models.prepared_data import load_prepared_data


def test_frozen_features_are_equal_on_both_devices(create_image_spec, monkeypatch, tmp_path):
    spec, features = create_image_spec("resnet18", freeze=True), []
    for device in CPU, torch.device("cuda"):
        monkeypatch.setenv("DGTUNE_CACHE", str(tmp_path / device.type))
        features.append(load_prepared_data(spec.data, spec.training, device).loader.load_batch(torch.arange(320)).cpu())
    assert (features[0] - features[1]).norm() < 2e-5 * features[0].norm()
