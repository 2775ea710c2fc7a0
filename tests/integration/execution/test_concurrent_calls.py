"""The preparation of a sweep's splits by several workers."""

import os
import time
from functools import partial

import numpy as np
import pytest
from helpers import read_results, run_dgtune
from in_process import run_in_process

import dgtune
from dgtune.execution.cluster import Cluster
from dgtune.execution.monitors import NodeMonitor
from dgtune.execution.resources import ResourceRequest
from dgtune.store.sweep import open_sweep
from dgtune.utils.errors import DgtuneError


def test_calls_overlap_keep_their_order_and_survive_the_death_of_a_worker(tmp_path):
    def wait_for_other_call(index):
        (tmp_path / str(index)).touch()
        # A worker cannot import `helpers.wait_until`.
        deadline = time.monotonic() + 120
        while not (tmp_path / str(1 - index)).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return index, os.getpid()

    def exit_once(index):
        if index == 1 and not (tmp_path / "exited").exists():
            (tmp_path / "exited").touch()
            os._exit(1)
        return index

    with dgtune.ray_session(quiet=True):
        cluster = Cluster(None, NodeMonitor(print))
        cluster.reserve(ResourceRequest(0.5, 0))

        def call_with_indices(function, count):
            return cluster.call_concurrently([partial(function, index) for index in range(count)], 2, lambda _: None)

        indices, process_ids = zip(*call_with_indices(wait_for_other_call, 2), strict=True)
        assert indices == (0, 1) and len(set(process_ids)) == 2
        assert call_with_indices(exit_once, 5) == [0, 1, 2, 3, 4] and (tmp_path / "exited").exists()
        with pytest.raises(DgtuneError, match=r"A worker failed while preparing the sweep: ZeroDivisionError"):
            call_with_indices(lambda index: 1 / index, 3)


def test_workers_give_the_same_search_spaces_and_baselines_as_the_driver(tmp_path):
    generator, domain = np.random.default_rng(0), np.repeat(list("abcd"), 400)
    x = generator.normal(size=(len(domain), 12))
    # Only domain "a" has a signal, so that the result of screening differs between the cells.
    y = np.where(domain == "a", x[:, 0] > 0, generator.random(len(x)) < 0.5)
    x[domain == "a", 1:] = 0
    np.savez(dataset := tmp_path / "data.npz", x=x, y=y, domain=domain)
    settings = {"dataset": dataset, "trials": 1, "steps": 150, "eval_every": 150}
    expected = run_in_process(out=tmp_path / "driver", **settings)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    run_dgtune("run", *flags, "--cpus-per-trial", 0.5, "--concurrency", 2, "--out", tmp_path / "workers")
    actual = open_sweep(tmp_path / "workers")

    def get_losses(sweep):
        return {(b.test_domain, b.name): b.evaluation.test.cross_entropy for b in sweep.baselines}

    assert {bool(budget.narrowed_space) for budget in expected.manifest.budgets} == {False, True}
    assert actual.manifest.budgets == expected.manifest.budgets
    assert len(actual.baselines) == 8 and get_losses(actual) == pytest.approx(get_losses(expected), abs=1e-4)
    assert read_results(tmp_path / "workers") == read_results(tmp_path / "driver")
