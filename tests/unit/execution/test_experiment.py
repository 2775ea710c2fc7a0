from contextlib import closing
from types import SimpleNamespace

from in_process import create_controller

from dgtune.execution.experiment import Experiment
from dgtune.execution.monitors import NodeMonitor, StallMonitor
from dgtune.execution.node_checks import DeviceReport
from dgtune.execution.resources import ResourceRequest
from dgtune.execution.trainable import JOB, NODE_CHECK, OUTPUT
from dgtune.search.stopping import StopController


def test_a_later_node_that_fails_its_checks_stops_the_sweep_and_fails_no_trial(toy, tmp_path):
    stop, request, messages = StopController(SimpleNamespace(lost=False), None, 0), ResourceRequest(1, 1), []
    monitors = NodeMonitor(messages.append), StallMonitor(messages.append)
    with closing(create_controller(dataset=toy, out=tmp_path, test_domain="d", trials=1, steps=2)) as controller:
        experiment = Experiment(controller, stop, lambda training: request, None, True, *monitors)
        job, report = experiment.suggest_config()[JOB], DeviceReport("late", "old driver", False, False)
        assert experiment.report_result(job, request, {OUTPUT: "", NODE_CHECK: (report, None)})
        assert stop.reason is None and "old driver" in messages[0]
        assert not experiment.report_result(job, request, {OUTPUT: "", NODE_CHECK: (report, "on late: No data.")})
    assert stop.reason.endswith("on late: No data") and controller.sweep.count_trials_by_state() == {"unfinished": 1}
