from dataclasses import replace

import pytest
from sweep_builder import create_cell, create_evaluation, create_record, create_sweep

from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.selectors import find_preferred_checkpoints
from dgtune.store.keys import SOUP_NUMBER

CELL = create_cell(backbone="resnet18")


def create_fine_tuned_sweep(soup_loss, **options):
    records = [
        create_record(
            CELL,
            create_evaluation(0.7 + number / 100, 0.6 - number / 100, test=0.5 + number / 100),
            create_evaluation(0.8, 0.4 + number / 100, variant="averaged"),
            number=number,
        )
        for number in range(3)
    ]
    soup = create_record(CELL, create_evaluation(0.9, soup_loss, test=0.99, variant="soup"), number=SOUP_NUMBER)
    return create_sweep([*records, soup], soup_backbones=["resnet18"], **options)


@pytest.mark.parametrize(("soup_loss", "expected_variant"), [(0.3, "soup"), (0.5, "averaged")])
def test_default_export_takes_the_best_variant_and_other_rules_take_plain_checkpoints(soup_loss, expected_variant):
    comparison = compare_sweep(create_fine_tuned_sweep(soup_loss))
    variants = {selection.rule: selection.variant for selection in comparison.selections}
    assert (variants.pop("default-export"), variants.pop("soup")) == (expected_variant, "soup")
    assert set(variants.values()) == {"plain"} and {"ce-mmd", "oracle"} <= set(variants)
    assert comparison.recommendations[0].selection.variant == expected_variant
    assert comparison.notes == []


def test_default_export_can_take_the_lowest_cross_entropy_that_the_window_excludes():
    record = create_record(CELL, create_evaluation(0.7, 0.9))
    for step, loss in enumerate([0.8, 0.6, 0.5, 0.4], start=2):
        evaluations = [create_evaluation(0.7, loss + 0.2), create_evaluation(0.8, loss, variant="averaged")]
        for evaluation in evaluations:
            evaluation.validation.step = step
        record.events.append(replace(record.events[0], step=step, evaluations=evaluations))
    comparison = compare_sweep(create_sweep([record], soup_backbones=["resnet18"]), ["ce-mmd", "default-export"])
    assert [selection.cross_entropy for selection in comparison.selections] == pytest.approx([0.7, 0.4])


def test_soup_is_excluded_from_rank_correlation():
    (selection,) = compare_sweep(create_fine_tuned_sweep(0.3), ["default-export"]).selections
    # The three averaged checkpoints have equal test accuracy, so only the soup could define a coefficient.
    assert selection.rank_correlation is None


def test_soup_is_scored_when_the_objective_needs_two_checkpoints():
    comparison = compare_sweep(create_fine_tuned_sweep(0.3, objective="ce-mmd-released"))
    assert comparison.recommendations[0].selection.variant == "soup"


def test_preferred_checkpoints_cover_every_selection():
    sweep = create_fine_tuned_sweep(0.5)
    preferred = [find_preferred_checkpoints(sweep.manifest, record) for record in sweep.get_all_records()]
    for selection in compare_sweep(sweep).selections:
        assert selection.checkpoint == min(best[selection.rule] for best in preferred if selection.rule in best)


def test_cell_without_soups_exports_the_objectives_plain_checkpoint():
    record = create_record(CELL, create_evaluation(), create_evaluation(0.9, 0.1, variant="averaged"))
    comparison = compare_sweep(create_sweep([record]))
    selection = comparison.recommendations[0].selection
    assert (selection.rule, selection.variant) == ("ce-mmd", "plain")
    assert not {"soup", "default-export"} & {*comparison.rules, *comparison.unsupported}
