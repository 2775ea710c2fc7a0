import numpy as np
import pytest
import torch
from in_process import run_in_process

from dgtune.search import preparation
from dgtune.store.sweep import open_sweep


def write_features(path, kind, test_domain_kind=None):
    """A "ring" label needs two exact values. A "noisy" label is a weak function of all 12."""
    generator, domain = np.random.default_rng(0), np.repeat(list("abc"), 500)
    x = generator.normal(size=(len(domain), 12))
    labels = {"ring": (x[:, :2] ** 2).sum(axis=1) > 1.4, "noisy": x.sum(axis=1) > generator.normal(0, 6, len(x))}
    np.savez(path, x=x, y=np.where(domain == "c", labels[test_domain_kind or kind], labels[kind]), domain=domain)
    return path


def run_sweep(dataset, **settings):
    defaults = {"test_domain": "c", "trials": 1, "steps": 150, "eval_every": 150, "out": dataset.with_suffix("")}
    return run_in_process(dataset=dataset, **defaults | settings)


def get_hyperparameters(sweep):
    return [record.hyperparameters for record in sweep.get_all_records()]


@pytest.mark.parametrize(
    ("kind", "test_domain_kind", "prune", "expected"),
    [
        ("noisy", "ring", True, (("mlp",), 0.5, 0.01)),
        ("noisy", "ring", False, (("linear", "mlp"), 0.0, 1e-4)),
        ("ring", "noisy", True, (("linear", "mlp"), 0.0, 1e-4)),
    ],
)
def test_pruning_narrows_the_space_unless_another_head_is_better(tmp_path, kind, test_domain_kind, prune, expected):
    sweep = run_sweep(write_features(tmp_path / "data.npz", kind, test_domain_kind), prune=prune)
    (values,), heads = get_hyperparameters(sweep), sweep.manifest.get_search_space(sweep.cells[0])["head"].options
    assert (heads, values["resnet_dropout"], values["weight_decay"]) == expected


def test_a_started_cell_keeps_its_stored_space(tmp_path, monkeypatch):
    dataset = write_features(tmp_path / "data.npz", "ring")
    run_sweep(dataset)
    monkeypatch.setattr(preparation, "has_better_head", lambda *arguments: False)
    run_sweep(dataset, trials=2, seed=[0, 1])
    manifest = open_sweep(tmp_path / "data").manifest
    options = [manifest.get_search_space(budget.cell)["resnet_dropout"].options for budget in manifest.budgets]
    assert options == [(0.0, 0.25, 0.5), (0.5,)]


def test_an_overridden_dimension_is_not_narrowed(tmp_path):
    dataset = write_features(tmp_path / "data.npz", "noisy")
    (values,) = get_hyperparameters(run_sweep(dataset, hyperparameters={"resnet_dropout": [0, 0.25, 0.5]}))
    assert (values["resnet_dropout"], values["weight_decay"]) == (0.0, 0.01)


def test_screening_keeps_the_callers_random_state_and_thread_count(tmp_path):
    dataset, thread_count = write_features(tmp_path / "data.npz", "noisy"), torch.get_num_threads()
    state = torch.manual_seed(1).get_state()
    sweep = run_sweep(dataset, max_results=0, threads=thread_count + 1)
    assert sweep.manifest.budgets[0].narrowed_space
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == thread_count
