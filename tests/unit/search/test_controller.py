"""The controller's policies, driven with synthetic results in place of training."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest
from helpers import create_checkpoint, read_results, write_sweep

from dgtune.comparison.selectors import find_preferred_checkpoints
from dgtune.models.hyperparameters import fixed
from dgtune.models.results import Evaluation
from dgtune.search.controller import SweepController
from dgtune.search.retry import Failure
from dgtune.store.keys import SOUP_NUMBER
from dgtune.store.manifest import SearchConfig
from dgtune.store.records import EvaluationEvent
from dgtune.store.serialization import write_manifest
from dgtune.store.sweep import open_sweep

OUT_OF_MEMORY = Failure("OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "", is_transient=False)
PROCESS_DEATH = Failure.from_process_death("")


def create_sweep(out, search=None, training=None, **options):
    """A manifest with no records. Trials have 16 steps, each of which is evaluated."""
    sweep = open_sweep(write_sweep(out, trials=0, steps=16, test_domains=["c"], **options))
    (name, dataset), *_ = sweep.manifest.datasets.items()
    backbones = {
        key: replace(e, training=replace(e.training, **training or {})) for key, e in dataset.backbones.items()
    }
    datasets = {name: replace(dataset, backbones=backbones)}
    write_manifest(sweep.storage, replace(sweep.manifest, search=search or SearchConfig(), datasets=datasets))
    return out


def open_controller(out, trial_count, leave_one_out=False):
    sweep = open_sweep(out)
    budgets = [replace(b, trial_count=trial_count, leave_one_out=leave_one_out) for b in sweep.manifest.budgets]
    sweep.manifest = replace(sweep.manifest, budgets=budgets)
    write_manifest(sweep.storage, sweep.manifest)
    return SweepController(sweep, sweep.cells, find_preferred_checkpoints)


def get_default_result(job, step):
    return create_checkpoint(step, abs(job.spec.hyperparameters["lr"] - 0.3) + 1 / step)


def run_jobs(out, trial_count, get_result=get_default_result, max_results=math.inf, **options):
    """`get_result(job, step)` gives validation metrics or a `Failure`. Returns the controller and the jobs in order."""
    jobs = []
    with closing(open_controller(out, trial_count, **options)) as controller:
        controller.delete_stale_files()
        while not controller.abort_reason and max_results > 0 and (job := controller.suggest_trial()):
            jobs.append(job)
            for step in [job.last_step] if job.ingredients else count(job.recorded_step + 1):
                if (max_results := max_results - 1) < 0:
                    break
                if isinstance(result := get_result(job, step), Failure):
                    controller.report_failure(job.key, result)
                    break
                result.variant = "soup" if job.ingredients else "plain"
                controller.sweep.storage.write(job.files.get_weights_file(step, result.variant), b"", durable=False)
                if not controller.report_result(job.key, EvaluationEvent(step, [Evaluation(result)])):
                    break
    return controller, jobs


def fail_if(predicate, failure=OUT_OF_MEMORY):
    return lambda job, step: failure if predicate(job) else get_default_result(job, step)


def test_a_default_search_interrupted_repeatedly_equals_an_uninterrupted_one(tmp_path):
    whole, resumed = (create_sweep(tmp_path / name, SearchConfig(method="tpe", prune=True)) for name in "ab")
    controller, _ = run_jobs(whole, 14)
    assert {"completed", "pruned"} == set(controller.sweep.count_trials_by_state())
    while not run_jobs(resumed, 14, max_results=7)[0].is_finished:
        pass
    assert read_results(resumed) == read_results(whole)
    assert open_sweep(resumed).storage.list_files("weights") == controller.sweep.storage.list_files("weights")


def test_failed_trials_run_last_and_do_not_block_an_extension(tmp_path):
    get_result = fail_if(lambda job: job.key.number in (1, 3, 5))
    run_jobs(create_sweep(tmp_path), 7, get_result)
    controller, jobs = run_jobs(tmp_path, 10, get_result)
    assert [job.key.number for job in jobs] == [7, 8, 9, 1, 3, 5]
    assert controller.abort_reason is None
    assert controller.sweep.count_trials_by_state() == Counter(completed=7, failed=3)


def test_consecutive_failures_after_a_success_do_not_abort_the_sweep(tmp_path):
    controller, _ = run_jobs(create_sweep(tmp_path), 7, fail_if(lambda job: 1 <= job.key.number <= 5))
    assert controller.sweep.count_trials_by_state() == Counter(completed=2, failed=5)


def test_equal_failures_of_different_algorithms_are_counted_separately(tmp_path):
    with closing(open_controller(create_sweep(tmp_path, algorithms=("ERM", "IRM", "VREx")), 2)) as controller:
        jobs = [controller.suggest_trial() for _ in range(3)]
        for job in jobs:
            controller.report_failure(job.key, OUT_OF_MEMORY)
    assert len({job.key.cell for job in jobs}) == 3 and controller.abort_reason is None


def test_three_equal_failures_without_a_success_abort_the_sweep(tmp_path):
    controller, jobs = run_jobs(
        create_sweep(tmp_path), 50, lambda job, _: Failure(f"KeyError: {job.key.number}", "", False)
    )
    assert len(jobs) == 3 and "same error: KeyError" in controller.abort_reason


def test_a_process_death_is_retried_while_the_trial_progresses(tmp_path):
    def die_once_per_step(job, step):
        return PROCESS_DEATH if step > job.recorded_step + 1 else get_default_result(job, step)

    controller, jobs = run_jobs(create_sweep(tmp_path / "progress"), 1, die_once_per_step)
    assert len(jobs) == 16 and controller.sweep.count_trials_by_state() == Counter(completed=1)
    controller, jobs = run_jobs(create_sweep(tmp_path / "no-progress"), 1, lambda *_: PROCESS_DEATH)
    assert len(jobs) == 3 and controller.sweep.count_trials_by_state() == Counter(failed=1)


def test_running_out_of_gpu_memory_doubles_the_share_up_to_one_gpu(tmp_path):
    shares = []
    with closing(open_controller(create_sweep(tmp_path), 1)) as controller:
        while job := controller.suggest_trial():
            shares.append(max(0.25, job.min_gpu_share))
            controller.report_failure(job.key, OUT_OF_MEMORY, shares[-1])
    assert shares == [0.25, 0.5, 1.0]


def test_a_non_finite_result_ends_the_trial_and_is_not_recorded(tmp_path):
    controller, _ = run_jobs(
        create_sweep(tmp_path), 1, lambda job, step: create_checkpoint(step, math.nan if step == 3 else 1)
    )
    (record,) = controller.sweep.get_all_records()
    assert (record.state, record.step) == ("diverged", 2)


def test_tpe_runs_at_most_five_trials_of_a_small_cell_at_once(tmp_path):
    with closing(open_controller(create_sweep(tmp_path, SearchConfig(method="tpe")), 20)) as controller:
        assert len(list(iter(controller.suggest_trial, None))) == 5 and not controller.is_finished


def test_leave_one_out_trials_take_the_hyperparameters_and_last_step_of_their_search_trial(tmp_path):
    controller, jobs = run_jobs(create_sweep(tmp_path, SearchConfig(prune=True)), 4, leave_one_out=True)
    records = controller.sweep.get_records(controller.sweep.cells[0])
    assert len(jobs) == 12 and any(record.state == "pruned" for record in records.values())
    for job in (job for job in jobs if job.key.left_out):
        parent = records[job.key.number]
        assert (job.spec.hyperparameters, job.last_step) == (parent.hyperparameters, parent.step)
        assert job.spec.data.test_domains == (job.key.left_out,) and "c" not in job.spec.data.seen_domains


def test_only_the_selected_weights_are_retained(tmp_path):
    controller, jobs = run_jobs(create_sweep(tmp_path), 6)
    selections = controller.sweep.manifest, controller.sweep.get_all_records()
    winners = {}
    for record in selections[1]:
        for rule, best in find_preferred_checkpoints(selections[0], record).items():
            winners[rule] = min(best, winners.get(rule, best))
    expected = {jobs[best.trial].files.get_weights_file(best.step, "plain") for best in winners.values()}
    assert set(controller.sweep.storage.list_files("weights")) == expected and len(expected) < 8


def test_a_soup_follows_the_search_with_retained_ingredients_and_is_rebuilt_after_an_extension(tmp_path):
    out = create_sweep(tmp_path, SearchConfig("cross-entropy"), {"soup": True})
    for trial_count in 5, 12:
        controller, (*trials, soup) = run_jobs(out, trial_count)
        records = [record for record in controller.sweep.get_all_records() if not record.key.is_soup]
        best = sorted(records, key=lambda record: abs(record.hyperparameters["lr"] - 0.3))[:4]
        assert soup.key.number == SOUP_NUMBER and not any(job.ingredients for job in trials)
        assert [ingredient.spec.hyperparameters for ingredient in soup.ingredients] == [r.hyperparameters for r in best]
        assert len({job.spec.head_seed for job in trials}) == 1 < len({job.spec.seed for job in trials})
        stored = controller.sweep.storage.list_files("weights")
        assert {ingredient.weights_file for ingredient in soup.ingredients} < set(stored) and len(stored) < 12
    assert run_jobs(out, 12)[1] == []


@pytest.mark.parametrize(
    ("prune", "weak_accuracy", "expected_count"), [(True, 0.6, 3), (True, 0.88, 10), (False, 0.6, 10)]
)
def test_only_a_clearly_worse_backbone_is_eliminated_and_only_with_pruning(
    tmp_path, prune, weak_accuracy, expected_count
):
    def get_result(job, step):
        accuracy = weak_accuracy if job.key.cell.backbone == "weak" else 0.9
        return replace(create_checkpoint(step, accuracies=(accuracy, accuracy)), count=200)

    out = create_sweep(tmp_path, SearchConfig(prune=prune), backbones=("weak", "strong"))
    _, jobs = run_jobs(out, 10, get_result)
    assert Counter(job.key.cell.backbone for job in jobs) == {"weak": expected_count, "strong": 10}
    assert open_sweep(out).count_trials_by_state()["skipped"] == 10 - expected_count
    assert run_jobs(out, 10, get_result)[1] == []


def test_a_backbone_is_not_eliminated_on_its_first_algorithm(tmp_path):
    def get_result(job, step):
        accuracy = 0.4 if job.key.cell.algorithm == "IGA" else 0.9
        return replace(create_checkpoint(step, accuracies=(accuracy, accuracy)), count=200)

    out = create_sweep(tmp_path, algorithms=("IGA", "ERM"), backbones=("first", "second"))
    assert set(Counter(job.key.cell for job in run_jobs(out, 5, get_result)[1]).values()) == {5}


def test_a_failed_trial_is_sampled_again_from_a_corrected_space(tmp_path):
    out = create_sweep(tmp_path)
    run_jobs(out, 1, lambda job, step: OUT_OF_MEMORY)
    sweep = open_sweep(out)
    sweep.manifest.get_backbone_entry(sweep.cells[0]).search_spaces["ERM"]["batch_size"] = fixed(8)
    write_manifest(sweep.storage, sweep.manifest)
    assert [job.spec.hyperparameters["batch_size"] for job in run_jobs(out, 1)[1]] == [8]
