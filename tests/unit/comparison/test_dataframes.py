from helpers import write_sweep

import dgtune
from dgtune.comparison.dataframes import load_trials


def test_selection_rows_match_the_trial_rows(tmp_path):
    comparison = dgtune.compare(write_sweep(tmp_path, ("ERM", "IRM"), test_domains=("a", None)))
    selections, trials = comparison.to_dataframe(), load_trials(tmp_path)
    assert len(trials) == 4 * 3 * 4 and selections["is_best"].sum() == len(comparison.best)
    columns = ["algorithm", "test_domain", "trial", "step", "validation_auroc", "test_accuracy", "hp_lr"]
    assert len(selections.merge(trials, on=columns)) == len(comparison.selections)
    assert trials["test_accuracy"].isna().equals(trials["test_domain"].isna())


def test_sweep_without_records_gives_empty_frames_with_columns(tmp_path):
    write_sweep(tmp_path, trials=0)
    for frame in load_trials(tmp_path), dgtune.compare(tmp_path).to_dataframe():
        assert frame.empty and {"algorithm", "trial", "test_auroc"} <= set(frame.columns)
