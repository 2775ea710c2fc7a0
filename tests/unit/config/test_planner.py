import re
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, create_toy_arrays, write_toy
from in_process import InProcessExecutor, create_controller, run_in_process
from PIL import Image

from dgtune.config.planner import create_plan
from dgtune.config.settings import Settings
from dgtune.config.sweep_file import resolve_settings
from dgtune.models.algorithms import ALGORITHMS
from dgtune.store.resume import merge_plan
from dgtune.store.sweep import open_sweep, read_sweep
from dgtune.utils.errors import InputError

DINOV2, RESNET50 = "vit_small_patch14_dinov2.lvd142m", "resnet50.tv_in1k"
SHORT = {"test_domain": "d", "trials": 1, "steps": 2}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("sites"), np.random.RandomState(0)
    for index in range(36):
        (directory := root / "abc"[index % 3] / "xy"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(256, size=(8, 8, 3), dtype=np.uint8)).save(directory / f"{index}.png")
    return root


def plan_sweep(**settings):
    plan = create_plan(Settings(**settings))
    return merge_plan(plan.storage, read_sweep(plan.storage), plan.manifest)


def get_first_entry(sweep):
    return sweep.manifest.get_backbone_entry(sweep.cells[0])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"freeze": True}, (DINOV2, 224, "bicubic", "small-data", False)),
        ({"freeze": True, "protocol": "paper"}, (RESNET50, 224, "bilinear", "domainbed", False)),
        ({}, (RESNET50, 224, "bilinear", "domainbed", True)),
        ({"average": False}, (RESNET50, 224, "bilinear", "domainbed", False)),
        ({"backbone": DINOV2}, (DINOV2, 224, "bicubic", "transformer", True)),
    ],
)
def test_defaults_for_image_files(image_directory, settings, expected):
    entry = get_first_entry(plan_sweep(dataset=image_directory, **settings))
    training = entry.training
    assert (
        training.backbone,
        training.image_size,
        training.interpolation,
        entry.space_profile,
        training.soup,
    ) == expected
    assert training.linear_probe == (entry.space_profile == "transformer")


def test_each_backbone_has_its_own_cells_and_search_space(image_directory):
    sweep = plan_sweep(dataset=image_directory, backbone=["resnet18.tv_in1k", DINOV2], algorithm=["ERM", "CORAL"])
    assert len({sweep.manifest.get_cell_path(cell) for cell in sweep.cells}) == 12
    resnet, transformer = (
        entry.search_spaces["ERM"]["lr"] for entry in sweep.manifest.datasets[image_directory.name].backbones.values()
    )
    assert transformer.high < resnet.default


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "stratified"), ({"protocol": "paper"}, "random"), ({"dataset": "ColoredDigits"}, "random")],
)
def test_only_the_papers_protocol_and_named_datasets_keep_the_random_split(toy, settings, expected):
    sweep = plan_sweep(**{"dataset": toy} | settings)
    assert sweep.manifest.get_data_config(sweep.cells[0]).split_method == expected


def test_the_papers_example_is_the_published_protocol(shared):
    plan = create_plan(resolve_settings(ROOT / "examples/paper-pacs.yaml", {"data_dir": shared / "datasets"}))
    training, search = plan.manifest.get_training_config(plan.cells[0]), plan.manifest.search
    assert sum(budget.trial_count for budget in plan.manifest.budgets if budget.cell.seed == 0) == 960
    assert (training.backbone, training.image_size, training.augment, training.average) == (RESNET50, 224, True, False)
    assert training.get_evaluation_steps() == [1, *range(300, 5000, 300), 5000]
    assert (search.method, search.prune, search.objective_config.alpha) == ("random", False, 0.2)


def test_default_steps_follow_the_size_of_the_seen_domains_alone():
    def get_step_count(sizes, **settings):
        domain = np.repeat(list("abc"), sizes)
        np.savez("sized.npz", x=np.arange(len(domain))[:, None], y=np.arange(len(domain)) % 2, domain=domain)
        sweep = plan_sweep(dataset="sized.npz", test_domain="c", **settings)
        return sweep.manifest.get_training_config(sweep.cells[0]).steps

    assert (
        get_step_count([100, 100, 100]) == get_step_count([100, 100, 9000]) < get_step_count([4000, 4000, 100]) < 5000
    )
    assert get_step_count([100] * 3, protocol="paper") == 5000 and get_step_count([100] * 3, steps=7) == 7


def test_folds_hold_each_domain_out_once(toy):
    sweep = plan_sweep(dataset=toy, folds=2, test_domain=["none", "all"])
    configs = [sweep.manifest.get_data_config(cell) for cell in sweep.cells]
    assert [len(data.test_domains) for data in configs] == [0, 2, 2]
    assert sorted(domain for data in configs for domain in data.test_domains) == list("abcd")
    assert all(sorted(data.seen_domains + data.test_domains) == list("abcd") for data in configs)


def test_algorithm_groups(toy):
    counts = [len(plan_sweep(dataset=toy, algorithm=name, **SHORT).cells) for name in ("paper", "ALL")]
    assert counts == [13, len(ALGORITHMS)] and len(ALGORITHMS.built_in) == 28


def test_all_keeps_its_format_1_meaning(tmp_path):
    manifest = shutil.copytree(ROOT / "tests/stored/format-1/sweep", tmp_path / "out") / "sweep.json"
    manifest.write_text(manifest.read_text().replace('"trials": 2,\n    "steps"', '"algorithm": ["all"], "steps"'))
    write_toy(tmp_path / "toy.npz")
    assert open_sweep("out").manifest.settings["algorithm"] == ["all"]
    assert [cell.algorithm for cell in plan_sweep(out="out").cells] == ["ERM"]


def test_only_the_default_demo_is_two_phase():
    assert get_first_entry(plan_sweep()).two_phase
    assert not get_first_entry(plan_sweep(algorithm="VREx")).two_phase


def test_the_demo_has_a_short_warmup_at_any_length():
    for steps in None, 2000:
        warmup_steps = get_first_entry(plan_sweep(steps=steps)).search_spaces["VREx"]["vrex_penalty_anneal_iters"]
        assert (warmup_steps.low, warmup_steps.high) == (20, 60)


def test_a_stored_demo_keeps_its_steps_when_its_dataset_is_named():
    run_in_process(search_space="default", trials=1, steps=2, out="out")
    training = get_first_entry(plan_sweep(dataset="ColoredDigits", out="out")).training
    assert training.steps == 2


def test_a_default_backbone_is_not_added_to_a_stored_sweep(image_directory):
    run_in_process(dataset=image_directory, backbone="mlp", image_size=8, test_domain="c", trials=1, steps=2, out="out")
    with pytest.raises(InputError, match=f"on mlp, but this command defaults to {RESNET50}"):
        plan_sweep(dataset=image_directory, seed=1, out="out")


def test_a_dataframe_is_a_dataset():
    arrays = create_toy_arrays()
    frame = pd.DataFrame(arrays["x"]).add_prefix("x").assign(outcome=arrays["y"], site=arrays["domain"])
    sweep = run_in_process(dataset=frame, label_column="outcome", domain_column="site", out="out", **SHORT)
    assert sweep.count_trials_by_state() == Counter(completed=1)
    assert {baseline.name for baseline in open_sweep("out").baselines} == {"majority", "linear"}


def test_naming_only_the_directory_resumes_and_extends_the_cells_of_every_earlier_command(toy):
    run_in_process(dataset=toy, algorithm="ERM", out="out", max_results=3, **SHORT | {"trials": 3})
    run_in_process(dataset=toy, algorithm="CORAL", out="out", **SHORT)
    assert run_in_process(out="out").count_trials_by_state() == Counter(completed=4)
    assert run_in_process(out="out", trials=4).count_trials_by_state() == Counter(completed=8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 3}, "steps was 2, and is now 3"),
        ({"steps": None}, "steps was 2, and is now 5000"),
        ({"alpha": 0.5}, "alpha was 0.2"),
        ({"precision": "bfloat16"}, "precision was float32, and is now bfloat16"),
        ({"hyperparameters": {"lr": 0.1}}, "for ERM, lr was"),
    ],
)
def test_a_setting_that_would_mix_incomparable_trials_is_refused_by_name(toy, change, message):
    run_in_process(dataset=toy, out="out", **SHORT)
    with pytest.raises(InputError, match=message):
        plan_sweep(dataset=toy, out="out", **SHORT | change)


def test_changed_data_is_refused(toy, tmp_path):
    run_in_process(dataset=toy, out="out", **SHORT)
    with pytest.raises(InputError, match="the data of toy has changed"):
        plan_sweep(dataset=write_toy(tmp_path / "toy.npz", x=create_toy_arrays()["x"] + 1), out="out", **SHORT)


@pytest.mark.usefixtures("isolated_registries")
@pytest.mark.parametrize(
    ("setting", "source"),
    [
        ("objective", "dgtune.register_rule('mine')(lambda checkpoint: VALUE * checkpoint.step)"),
        ("discrepancy", "dgtune.register_discrepancy('mine')(lambda features: torch.tensor(VALUE))"),
        ("backbone", "dgtune.register_backbone('mine')(lambda shape: torch.nn.Linear(shape[0], VALUE))"),
        ("algorithm", "dgtune.register_algorithm(type('mine', (ALGORITHMS['ERM'],), {'version': VALUE}))"),
    ],
)
def test_an_edited_plugin_is_refused(toy, tmp_path, setting, source):
    def write_plugin(value):
        imports = "import dgtune, torch\nfrom dgtune.models.algorithms import ALGORITHMS\n"
        (tmp_path / "mine.py").write_text(imports + source.replace("VALUE", value))

    settings = {"dataset": toy, "out": "out", "plugin": "mine.py", setting: "mine"} | SHORT
    write_plugin("1")
    run_in_process(**settings)
    write_plugin("2")
    with pytest.raises(InputError, match=re.escape(f"code for the {setting} mine has changed")):
        plan_sweep(**settings)
    write_plugin("1")
    assert run_in_process(**settings | {"trials": 2}).count_trials_by_state() == Counter(completed=2)


def test_auto_precision_is_resolved_once_and_kept_on_other_hardware(toy):
    class Bfloat16Executor(InProcessExecutor):
        def supports_bfloat16(self):
            return True

    settings = {"dataset": toy, "out": "out", "protocol": "paper"} | SHORT
    run_in_process(executor=Bfloat16Executor(), **settings)
    assert get_first_entry(open_sweep("out")).training.precision == "bfloat16"
    assert create_controller(**settings | {"trials": 2}).suggest_trial().spec.training.precision == "bfloat16"


def test_a_sweep_moved_with_its_data_resumes(tmp_path):
    run_in_process(dataset=write_toy(tmp_path / "old/data/toy.npz"), out="old/runs/toy", **SHORT)
    (tmp_path / "old").rename(tmp_path / "new")
    assert run_in_process(out="new/runs/toy", trials=2).count_trials_by_state() == Counter(completed=2)


@pytest.mark.parametrize("algorithm", ["EQRM", "RDM"])
def test_a_head_keeps_learning_after_its_warmup(toy, algorithm):
    warmup = {"eqrm_burnin_iters" if algorithm == "EQRM" else "rdm_penalty_anneal_iters": 1}
    sweep = run_in_process(
        dataset=toy, algorithm=algorithm, test_domain="d", trials=1, hyperparameters=warmup, out="out"
    )
    assert sweep.get_all_records()[0].events[-1].evaluations[0].validation.accuracy > 0.9


def test_the_checkpoint_limit_applies_to_the_steps_that_run(toy):
    for settings, step_count in (
        ({"dataset": toy}, 300),
        ({"dataset": write_toy(toy.with_name("large.npz"), **create_toy_arrays(4000)), "steps": 50}, 50),
    ):
        sweep = plan_sweep(eval_every=1, **settings)
        assert len(sweep.manifest.get_training_config(sweep.cells[0]).get_evaluation_steps()) == step_count


def test_a_sweep_with_folds_accepts_no_test_domain_but_not_a_single_one(toy):
    run_in_process(dataset=toy, folds=2, trials=1, steps=2, out="out")
    assert [cell.test_domain for cell in plan_sweep(test_domain="none", out="out").cells] == [
        "fold 1 of 2",
        "fold 2 of 2",
        None,
    ]
    with pytest.raises(InputError, match="folds and single test domains"):
        plan_sweep(dataset=toy, trials=1, steps=2, out="out")
