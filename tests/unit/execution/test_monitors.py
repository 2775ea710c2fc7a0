import pytest

from dgtune.execution.monitors import NodeMonitor, StallMonitor
from dgtune.execution.node_checks import DeviceReport
from dgtune.execution.resources import ResourceRequest
from dgtune.models.config import TrainingConfig
from dgtune.utils.errors import InputError

REQUEST = ResourceRequest(2, 1)


def test_a_missing_node_is_announced_once_and_times_out():
    messages = []
    monitor = NodeMonitor(messages.append, iter([0, 899, 900, 901, 902]).__next__)
    errors = [monitor.get_timeout_error([REQUEST], [{"CPU": 2}]) for _ in range(3)]
    assert errors[:2] == [None, None] and "No node with 2 CPU and 1 GPU joined" in errors[2]
    assert len(messages) == 1 and "The nodes have: 2 CPU." in messages[0]
    assert monitor.get_timeout_error([REQUEST], [{"CPU": 2, "GPU": 1}]) is None
    assert monitor.get_timeout_error([REQUEST], [{"CPU": 2}]) is None and len(messages) == 2


@pytest.mark.parametrize("value", ["soon", "0", "-1", "nan"])
def test_an_invalid_timeout_is_refused(value, monkeypatch):
    monkeypatch.setenv("DGTUNE_NODE_TIMEOUT", value)
    with pytest.raises(InputError, match="DGTUNE_NODE_TIMEOUT"):
        NodeMonitor(print)


def test_a_node_without_native_bfloat16_is_reported_once_and_only_if_the_sweep_uses_it():
    messages = []
    monitor, report = NodeMonitor(messages.append), DeviceReport("old", None, True, False)
    monitor.check_devices(report, REQUEST, TrainingConfig("resnet50", precision="float32"))
    monitor.check_devices(report, ResourceRequest(2, 0), TrainingConfig("resnet50", precision="bfloat16"))
    assert not messages
    for _ in range(2):
        monitor.check_devices(report, REQUEST, TrainingConfig("resnet50", precision="bfloat16"))
    assert len(messages) == 1 and messages[0].startswith("old has no native bfloat16")


def test_the_stall_timeout_follows_the_cells_checkpoint_interval():
    messages, clock = [], [0]
    monitor = StallMonitor(messages.append, lambda: clock[0])
    monitor.record_progress("trial", "cell")
    clock[0] = 500
    monitor.record_progress("trial", "cell")
    for clock[0], expected_count in (2999, 0), (3000, 1), (9000, 1):
        monitor.report_stalled_trials()
        assert len(messages) == expected_count
