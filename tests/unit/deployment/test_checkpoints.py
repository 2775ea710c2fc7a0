import shutil

import pytest
import torch
from exporting import SMALL_SWEEP, restore_checkpoint
from helpers import ROOT, write_toy
from in_process import run_in_process

from dgtune import InputError
from dgtune.deployment.export import add_feature_summary

FORMAT_1_SWEEP = ROOT / "tests/stored/format-1/sweep"


def zero_second_half(sweep_directory):
    for path in sweep_directory.rglob("*.safetensors"):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def truncate_weights(sweep_directory):
    for path in sweep_directory.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:100])


def delete_weights(sweep_directory):
    shutil.rmtree(sweep_directory / "weights")


def assert_equal_weights(actual, expected, tolerance=0.0):
    states = (restored.model.module.state_dict() for restored in (actual, expected))
    torch.testing.assert_close(*states, atol=tolerance, rtol=0)


@pytest.mark.parametrize("damage, warning_count", [(zero_second_half, 1), (truncate_weights, 1), (delete_weights, 0)])
def test_damaged_or_missing_weights_are_replayed_exactly(table_deployment, tmp_path, damage, warning_count):
    damage(out := shutil.copytree(table_deployment.out, tmp_path / "sweep"))
    expected, actual = (restore_checkpoint(directory)[1] for directory in (table_deployment.out, out))
    assert (expected.is_replayed, actual.is_replayed, len(actual.warnings)) == (False, True, warning_count)
    assert actual.model.config == expected.model.config
    assert_equal_weights(actual, expected)


@pytest.mark.parametrize("damage", [zero_second_half, truncate_weights])
def test_format_1_weights_are_verified_by_their_validation_loss(tmp_path, damage):
    out = shutil.copytree(FORMAT_1_SWEEP, tmp_path / "sweep")
    write_toy(tmp_path / "toy.npz")
    _, intact = restore_checkpoint(out)
    assert (intact.is_replayed, intact.warnings) == (False, [])
    damage(out)
    _, replayed = restore_checkpoint(out)
    assert replayed.is_replayed and "is damaged" in replayed.warnings[0]
    assert replayed.model.config.inverse_temperature == 1
    # The stored weights are from another CPU type, and Adam's first steps amplify its rounding.
    assert_equal_weights(replayed, intact, tolerance=0.03)


def test_without_the_data_intact_weights_export_and_damaged_ones_do_not(tmp_path):
    run_in_process(dataset=write_toy(tmp_path / "data/toy.npz"), out=tmp_path / "sweep", **SMALL_SWEEP)
    # A new location, because this process has cached the dataset under the old one.
    manifest = tmp_path / "sweep/sweep.json"
    manifest.write_text(manifest.read_text().replace("toy.npz", "deleted.npz"))
    model, warnings = add_feature_summary(restore_checkpoint(tmp_path / "sweep")[1])
    assert model.feature_summary is None and "no shift check" in warnings[0]
    zero_second_half(tmp_path / "sweep")
    with pytest.raises(InputError, match=r"fails its checksum.*deleted\.npz"):
        restore_checkpoint(tmp_path / "sweep")


def test_a_sweep_that_moved_with_its_data_is_replayed(tmp_path):
    run_in_process(dataset=write_toy(tmp_path / "old/toy.npz"), out=tmp_path / "old/sweep", **SMALL_SWEEP)
    delete_weights(out := (tmp_path / "old").rename(tmp_path / "new") / "sweep")
    _, restored = restore_checkpoint(out)
    assert restored.is_replayed and restored.spec.data.dataset == str(tmp_path / "new/toy.npz")
    assert add_feature_summary(restored)[0].feature_summary is not None
