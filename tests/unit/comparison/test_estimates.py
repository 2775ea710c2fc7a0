import pytest
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

from dgtune.comparison.model_tables import build_estimate_table, build_site_table, describe_worst_site
from dgtune.comparison.recommendation import recommend_model
from dgtune.models.results import ClassificationMetrics, Diagnostics, TestMetrics


def test_estimate_averages_each_splits_winner_and_its_backbones_baseline():
    records = [
        create_record(create_cell(backbone=backbone, test_domain=domain), create_evaluation(0.8, loss, test=test))
        for backbone, domain, loss, test in [
            ("x", "c", 0.2, 0.5),
            ("y", "c", 0.3, 0.9),
            ("x", "d", 0.3, 0.9),
            ("y", "d", 0.2, 0.7),
        ]
    ]
    baselines = [
        create_baseline("linear", test, backbone, domain)
        for backbone, domain, test in [("x", "c", 0.2), ("y", "c", 0.9), ("x", "d", 0.9), ("y", "d", 0.4)]
    ]
    estimate = recommend_model(create_sweep(records, [*baselines, create_baseline("majority", 0.1)])).estimate
    assert (estimate.test_metrics.accuracy, estimate.test_metrics.count) == (pytest.approx(0.6), 200)
    # The majority baseline lacks a split, so its mean would not be comparable.
    assert {name: metrics.accuracy for name, metrics in estimate.baselines.items()} == {"linear": pytest.approx(0.3)}
    assert describe_worst_site(estimate) == (
        "Worst site: c, 50.0% accuracy (95% interval [40.4, 59.6], n = 100; linear 20.0%)."
    )


def test_fold_results_are_listed_by_site_with_undefined_metrics():
    sites = {"c": ClassificationMetrics(0.9, auroc=0.8, count=40), "d": ClassificationMetrics(0.5, count=4)}
    test = TestMetrics(0.7, auroc=0.8, count=44, domains=sites)
    record = create_record(create_cell(test_domain="fold 1"), create_evaluation(test=test))
    estimate = recommend_model(create_sweep([record], folds={"fold 1": ("c", "d")})).estimate
    table = build_site_table(estimate)
    assert [(row[0], row[1], row[table.columns.index("AUROC")]) for row in table.rows] == [
        ("d", "4", "undefined"),
        ("c", "40", "80.0"),
    ]
    assert estimate.intervals == {}


def test_mean_that_omits_an_undefined_metric_says_so():
    records = [
        create_record(create_cell(test_domain=domain), create_evaluation(test=TestMetrics(0.7, auroc=auroc, count=9)))
        for domain, auroc in [("c", 0.8), ("d", None)]
    ]
    table = build_estimate_table(recommend_model(create_sweep(records)).estimate)
    assert table.rows[0][table.columns.index("AUROC")] == "80.0"
    assert "The means of AUROC omit test domains on which they are undefined." in table.caption


def test_single_site_has_accuracy_and_auroc_intervals():
    evaluation = create_evaluation(test=TestMetrics(0.8, auroc=0.893, count=109))
    evaluation.diagnostics = Diagnostics("test", ["no", "yes"], [[50, 8], [14, 37]], [], [])
    estimate = recommend_model(create_sweep([create_record(create_cell(), evaluation)])).estimate
    assert "95% interval: accuracy [71.5, 86.4], AUROC [82.9, 95.7]." in build_estimate_table(estimate).caption
