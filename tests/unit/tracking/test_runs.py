import json

import pytest
from helpers import create_checkpoint, write_sweep

import dgtune
from dgtune.models.results import METRIC_NAMES, ClassificationMetrics, Evaluation, TestMetrics
from dgtune.rules import ObjectiveConfig
from dgtune.store.sweep import open_sweep
from dgtune.tracking.metrics import get_curve_points, get_selected_values
from dgtune.tracking.registration import validate_registration
from dgtune.tracking.runs import build_selection_run
from dgtune.tracking.views import build_view_tags


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return open_sweep(write_sweep(tmp_path_factory.mktemp("sweep"), test_domains=["a"], backbones=("mlp", "cnn")))


def test_selection_run_has_every_metric_of_both_splits(sweep):
    selection = dgtune.compare(sweep.storage.location, "accuracy").selections[1]
    run = build_selection_run(sweep, selection, "ce-mmd", is_winner=False)
    assert run.name == "accuracy: toy ERM on cnn, test a, seed 0"
    for name in (*METRIC_NAMES, "count"):
        assert run.selected_values[f"selected_validation_{name}"] == getattr(selection.validation_metrics, name)
        assert run.selected_values[f"selected_test_{name}"] == getattr(selection.test_metrics, name)


def test_a_fold_has_metrics_for_each_site_and_omits_undefined_ones():
    test = TestMetrics(0.5, domains={"north": ClassificationMetrics(0.25, count=4), "+9%": ClassificationMetrics(0.75)})
    values = get_selected_values(Evaluation(create_checkpoint(1), test), ObjectiveConfig(), by_site=True)
    site_values = {key.partition("-")[0]: value for key, value in values.items() if "/" in key}
    assert site_values == {
        "selected_site_accuracy/north": 0.25,
        "selected_site_count/north": 4,
        "selected_site_accuracy/plus9": 0.75,
    }


def test_averaged_curves_have_their_own_titles_and_sort_last(sweep):
    record = open_sweep(sweep.storage.location).get_all_records()[0]
    record.events[-1].evaluations.append(Evaluation(create_checkpoint(4, cross_entropy=7.0, averaged=True)))
    values = {point.key: point.value for point in get_curve_points(record, ObjectiveConfig(), after_step=3)}
    assert values["cross_entropy"] == record.events[-1].evaluations[0].validation.cross_entropy
    assert values["weight_averaged_cross_entropy"] == 7.0
    assert ["averaged" in key for key in sorted(values)] == [False] * (len(values) - 4) + [True] * 4


def test_view_tags_fit_mlflows_length_limit_with_many_hyperparameters(sweep):
    manifest = open_sweep(sweep.storage.location).manifest
    spaces = manifest.datasets["toy"].backbones["mlp"].search_spaces
    for index in range(28):
        spaces[f"algorithm{index}"] = spaces["ERM"] | {f"algorithm{index}_penalty_anneal_iters": None}
    tags = build_view_tags(manifest)
    assert max(map(len, tags.values())) <= 5000
    assert "params.`lr`" in json.loads(json.loads(tags["mlflow.sharedViewState.Trials"])["state"])["selectedColumns"]


@pytest.mark.parametrize("name", ["", " ", "..", "a/b", "a:b", "a@b", "a\nb", "x" * 300])
def test_invalid_model_name_is_refused(sweep, name):
    with pytest.raises(dgtune.InputError, match="not a valid MLflow model name"):
        validate_registration(sweep, name)
