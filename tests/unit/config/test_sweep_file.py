import numpy as np
import pytest
from helpers import write_toy

from dgtune.config.planner import create_plan
from dgtune.config.sweep_file import resolve_settings

ALIAS_LEVELS = ["&l0 [1, 2, 3]", *(f"&l{depth} [{', '.join([f'*l{depth - 1}'] * 9)}]" for depth in range(1, 10))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("algoritm: IRM", "Did you mean 'algorithm'?"),
        ("trials: 3\ntrials: 4", "duplicate key"),
        ("trials: [3", "not valid YAML"),
        ("- trials", "must hold settings"),
        ("", "must hold settings"),
        ("trials: " + "[" * 600, "nested far deeper"),
        (f"hyperparameters: {{lr: [{', '.join(ALIAS_LEVELS)}]}}", "aliases are expanded"),
        ("seed: &cycle [*cycle]", "aliases are expanded"),
        ("hyperparameters: {irm_lamda: 1}", "Did you mean 'irm_lambda'?"),
        ("hyperparameters: {lr: -1}", "lr must be from 0"),
        ("hyperparameters: {batch_size: 2.5}", "batch_size cannot be '2.5'"),
        ("hyperparameters: {lr: {low: 1, high: 0.1}}", "above high"),
        ("hyperparameters: {lr: {low: 0, high: 0.1}}", "log scale"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_file_is_refused_with_its_cause(command, tmp_path, content, message):
    (tmp_path / "sweep.yaml").write_text(content)
    status, _, err = command("run", "sweep.yaml")
    assert status == 2 and message in err


def test_scalars_stay_text_paths_are_relative_to_the_file_and_overrides_win(tmp_path):
    write_toy(tmp_path / "sites.npz", domain=np.array(["007", "no", "x", "1.10"]).repeat(150))
    text = "\ufeffDataset: sites.npz\r\nalgorithm: irm\ntest-domain: [007, no, 1.10]\nseed: 3\ntrials: 9\nsteps:\n"
    (tmp_path / "sweep.yaml").write_text(text + "prune: no\nout: results\nhyperparameters:\n  LR: 1e-4\n")
    plan = create_plan(resolve_settings(tmp_path / "sweep.yaml", {"trials": "2"}))
    cells = [(b.cell.algorithm, b.cell.test_domain, b.cell.seed, b.trial_count) for b in plan.manifest.budgets]
    assert cells == [("IRM", name, 3, 2) for name in ("007", "no", "1.10")]
    assert plan.manifest.get_backbone_entry(plan.cells[0]).search_spaces["IRM"]["lr"].options == (1e-4,)
    assert plan.manifest.search.prune is False
    assert plan.storage.local_directory == tmp_path / "results"
