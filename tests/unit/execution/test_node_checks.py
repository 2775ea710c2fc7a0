import warnings

import torch

from dgtune.execution.node_checks import PROBE_FILE, get_gpu_error, get_input_error
from dgtune.models.config import DataConfig, TrainingConfig
from dgtune.store.storage import Storage


def test_a_node_needs_this_drivers_probe_and_the_same_data(toy, tmp_path):
    def check(token, **fields):
        inputs = DataConfig(str(toy), ("a", "b"), **fields), TrainingConfig()
        return get_input_error(str(tmp_path), token, (), [inputs])

    Storage(tmp_path).write(PROBE_FILE, b"token")
    assert check(b"token") is None
    assert "is not shared with the driver" in check(b"other token")
    assert check(b"token", fingerprint="other").startswith("on ")


def test_an_old_driver_and_an_old_gpu_are_named(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    message = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(message, stacklevel=1)))
    assert get_gpu_error().endswith("(The NVIDIA driver on your system is too old (found version 12020))")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0))
    assert "compute capability 7.0 is below 7.5" in get_gpu_error()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 6))
    assert get_gpu_error() is None
