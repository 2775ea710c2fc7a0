import json
import re

import numpy as np
import pytest
from helpers import read_reference

import dgtune

RULES_BY_METHOD = {"training-domain": "accuracy", "leave-one-domain-out": "leave-one-out", "test-domain": "oracle"}
FINISHED_CURVE = ((0, 0.14), (300, 0.8), (600, 0.9))


def append_run(directory, test_envs=(0,), curve=FINISHED_CURVE, domain_count=4, **overrides):
    directory.mkdir(parents=True, exist_ok=True)
    arguments = {"dataset": "PACS", "algorithm": "ERM", "test_envs": test_envs, "trial_seed": 0, "hparams_seed": 0}
    with (directory / "results.jsonl").open("a") as file:
        for step, accuracy in curve:
            scores = {f"env{index}_{split}_acc": accuracy for index in range(domain_count) for split in ("in", "out")}
            print(
                json.dumps({"step": step, "args": arguments | overrides, "hparams": {"lr": 5e-5}, **scores}), file=file
            )
    (directory / "done").write_text("done")


def test_reproduces_domainbeds_tables(shared):
    comparison = dgtune.compare(shared / "reference/domainbed-sweep")
    expected = (shared / "reference/domainbed-sweep.expected.txt").read_text()
    tables = re.findall(r"Dataset: VLCS, model selection method: (\S+).*\n.*\nERM(.*)", expected)
    assert len(tables) == 3
    for method, row in tables:
        summaries = [item for item in comparison.summary + comparison.averages if item.rule == RULES_BY_METHOD[method]]
        assert [f"{100 * item.mean:.1f}" for item in summaries] == re.sub(r"\+/- \S+", "", row).split()
        # DomainBed's error is the population standard deviation over √n.
        errors = [f"{100 * item.stderr * np.sqrt((item.n - 1) / item.n):.1f}" for item in summaries[:4]]
        assert errors == re.findall(r"\+/- (\S+)", row)
    assert comparison.unsupported["ce-mmd"] == "the records have no validation cross-entropy"
    assert comparison.recommendations[0].selection.rule == "accuracy"


def test_reproduces_the_selections_of_the_papers_code(shared):
    comparison = dgtune.compare(shared / "reference/mmd-sweep")
    accuracies = {(item.algorithm, item.seed, item.rule): item.test_accuracy for item in comparison.selections}
    for entry in read_reference(shared, "mmd-sweep.expected.json"):
        assert accuracies[entry["algorithm"], entry["seed"], entry["rule"]] == entry["test_accuracy"], entry
    assert set(comparison.unsupported) == {"balanced-accuracy", "auroc", "invariance", "leave-one-out"}


@pytest.mark.parametrize(
    "curve",
    [
        (*FINISHED_CURVE, (0, 0.14)),
        ((0, 0.14), (300, 0.95), *FINISHED_CURVE),
        ((0, 0.1), (300, 0.95), (600, 0.95), *FINISHED_CURVE),
        ((0, 0.1), (0, 0.14), (300, 0.8), (300, 0.7), (600, 0.9)),
    ],
    ids=["finished-first", "finished-last", "both-finished", "interleaved"],
)
def test_relaunched_run_uses_the_latest_longest_launch(tmp_path, curve):
    append_run(tmp_path / "run", curve=curve)
    comparison = dgtune.compare(tmp_path, ["accuracy"])
    assert [(item.test_accuracy, item.step) for item in comparison.selections] == [(0.9, 600)]
    assert [f"{tmp_path}/run was relaunched" in note for note in comparison.notes] == [True]


def test_runs_are_found_at_any_depth_and_selections_name_their_directory(tmp_path):
    append_run(tmp_path, curve=((0, 0.5),))
    append_run(tmp_path / "PACS/ERM/run")
    append_run(tmp_path, algorithm="IRM")
    comparison = dgtune.compare(tmp_path, ["accuracy"])
    assert [(item.algorithm, item.directory) for item in comparison.selections] == [
        ("ERM", f"{tmp_path}/PACS/ERM/run"),
        ("IRM", str(tmp_path)),
    ]
    assert comparison.notes == []


@pytest.mark.parametrize("test_envs", [[1, 3], [0, 1, 2]])
def test_only_runs_with_several_test_domains_are_refused_by_name(tmp_path, test_envs):
    append_run(tmp_path / "run", test_envs)
    with pytest.raises(dgtune.InputError, match=f"run is not used: it has {len(test_envs)} test domains"):
        dgtune.compare(tmp_path)


def test_unusable_runs_are_named_and_the_others_are_compared(tmp_path):
    append_run(tmp_path / "a-truncated")
    with (tmp_path / "a-truncated/results.jsonl").open("a") as file:
        file.write('{"step": 900, "ar')
    append_run(tmp_path / "empty", curve=())
    append_run(tmp_path / "five-domains", domain_count=5)
    append_run(tmp_path / "text-accuracy", curve=((0, "high"),))
    (tmp_path / "results.jsonl").write_text('{"loss": 1}\n')
    comparison = dgtune.compare(tmp_path, ["accuracy"])
    assert [selection.test_accuracy for selection in comparison.selections] == [0.9]
    expected_notes = [
        "a-truncated: skipped 1 line of invalid JSON in results.jsonl, first line 4",
        "empty is not used: its results.jsonl has no checkpoint",
        f"{tmp_path} is not used: its results.jsonl is not in DomainBed's format",
        "text-accuracy is not used: its results.jsonl is not in DomainBed's format",
        "five-domains is not used: it has 5 domains",
    ]
    for expected, note in zip(expected_notes, comparison.notes, strict=True):
        assert expected in note
