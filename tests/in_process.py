"""Running a sweep through the planner, the controller and the job runner in this process, without Ray or MLflow."""

from contextlib import closing

import torch

from dgtune.comparison.selectors import find_preferred_checkpoints
from dgtune.config.planner import create_plan
from dgtune.config.settings import Settings
from dgtune.execution.job_runner import JobRunner
from dgtune.models.prepared_data import fill_caches
from dgtune.search.controller import SweepController
from dgtune.search.preparation import prepare_sweep
from dgtune.search.retry import Failure
from dgtune.store.resume import merge_plan
from dgtune.store.sweep import read_sweep

CPU = torch.device("cpu")


class InProcessExecutor:
    def start(self, training_configs):
        pass

    def supports_bfloat16(self):
        return False

    def call(self, function):
        return function(CPU)

    def call_concurrently(self, functions, title):
        return list(map(self.call, functions))

    def prepare(self, inputs):
        for data, training in inputs:
            fill_caches(data, training, CPU)


def create_controller(executor=None, **settings):
    """Plan and prepare a sweep as the runner does."""
    plan = create_plan(Settings(**settings))
    sweep = merge_plan(plan.storage, read_sweep(plan.storage), plan.manifest)
    executor = executor or InProcessExecutor()
    prepare_sweep(sweep, plan.cells, executor, print)
    controller = SweepController(sweep, plan.cells, find_preferred_checkpoints)
    controller.delete_stale_files()
    return controller


def run_in_process(max_results=float("inf"), **settings):
    """Run one trial at a time, and return the sweep. It is interrupted after `max_results` evaluations."""
    with closing(create_controller(**settings)) as controller:
        while max_results > 0 and not controller.abort_reason and (job := controller.suggest_trial()):
            runner, is_running = JobRunner(job, controller.sweep.storage, CPU, "test"), True
            while is_running and max_results > 0:
                max_results -= 1
                try:
                    event = runner.run_to_next_evaluation()
                except Exception as error:
                    controller.report_failure(job.key, Failure.from_exception(error))
                    break
                is_running = controller.report_result(job.key, event)
    return controller.sweep
