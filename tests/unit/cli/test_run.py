import numpy as np
import pytest
from helpers import create_toy_arrays, write_toy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--algorithm VRX", "Did you mean 'VREx'?"),
        ("--dataset ColouredMNIST", "Did you mean 'ColoredMNIST'?"),
        ("--dataset no/such/directory", "There is no file or"),
        ("--dataset PACS --data-dir empty", "dgtune data download PACS"),
        ("--test-domain -09%", "Did you mean '-90%'?"),
        ("--test-domain 3", "There is no domain 3"),
        ("--folds 4", "has only 3 domains"),
        ("--folds 3 --test-domain 0", "--test-domain all"),
        ("--objective ce_mmd", "Did you mean 'ce-mmd'?"),
        ("--objective oracle", "cannot be the objective"),
        ("--backbone resnet81", "Did you mean 'resnet"),
        ("--backbone resnet18", "takes the backbone mlp or cnn"),
        ("--search randon", "Did you mean 'random'?"),
        ("--algorithm ERM --search-space two-phase", "penalty warm-up"),
        ("--trails 3", "--trials"),
        ("--trials 0", "trials cannot be '0'"),
        ("--alpha 1.5", "alpha cannot be '1.5'"),
        ("--beta nan", "beta cannot be 'nan'"),
        ("--window 50 5", "lower first"),
        ("--steps 5000 --eval-every 1", "at least 5"),
        ("--time-budget soon", "such as 90s"),
        ("--freeze", "needs a timm backbone"),
        ("--protocol paper --search tpe", "contradicts search = tpe"),
        ("--plugin absent.py", "Cannot read the plug-in"),
        ("absent.yaml", "Cannot read the sweep file"),
    ],
)
def test_an_invalid_argument_is_named_and_nothing_is_written(command, tmp_path, arguments, message):
    status, out, err = command("run", *arguments.split())
    assert (status, out) == (2, "")
    assert message in err and "Traceback" not in err
    assert list(tmp_path.iterdir()) == []


def test_a_single_seen_domain_is_refused(command, tmp_path):
    write_toy(tmp_path / "two.npz", domain=np.isin(create_toy_arrays()["domain"], ["a", "b"]).astype(int))
    status, _, err = command("run", "--dataset", "two.npz")
    assert status == 2 and "fewer than two seen domains" in err and "--test-domain none" in err


def test_run_applies_the_data_check(command, tmp_path):
    write_toy(tmp_path / "missing.npz", y=np.array(["a", "b", "nan"])[create_toy_arrays()["y"]])
    status, _, err = command("run", "--dataset", "missing.npz")
    assert status == 2 and "nan" in err


def test_a_dry_run_counts_and_estimates_but_writes_nothing(command, toy, tmp_path):
    arguments = "--dataset", toy, "--algorithm", "ERM", "--algorithm", "irm", "--leave-one-out", "--dry-run"
    status, out, _ = command("run", *arguments)
    assert status == 0 and "8 cells, 640 trials to run" in out and "Estimated time" in out and "Estimated disk" in out
    assert list(tmp_path.iterdir()) == []
