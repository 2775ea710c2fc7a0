import numpy as np
import pytest
from helpers import create_toy_arrays, write_toy
from PIL import Image
from trials import CPU, create_data_config, create_spec, train_model

from dgtune.models.config import TrainingConfig
from dgtune.models.prepared_data import load_prepared_data


def test_a_column_that_is_constant_up_to_rounding_is_not_magnified(tmp_path):
    arrays = create_toy_arrays()
    column = np.where(arrays["domain"] == "d", 1.01, 1 + 2e-7 * np.random.default_rng(0).normal(size=600))
    path = write_toy(tmp_path / "constant.npz", x=np.column_stack([arrays["x"], column]))
    format_1, current = (
        train_model(create_spec(path, min_relative_std=threshold), 20).evaluate()[0] for threshold in (0.0, 1e-6)
    )
    assert format_1.test.accuracy < 0.5 and current.test.accuracy > 0.9


@pytest.mark.parametrize(("fit_white_level", "expected"), [(True, 4095), (False, 65535)])
def test_the_white_level_depends_only_on_seen_domains(tmp_path, fit_white_level, expected):
    for domain, max_value in {"a": 3000, "b": 2000, "c": 60000}.items():
        for index in range(6):
            (directory := tmp_path / domain / f"class{index % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.full((4, 4), max_value - index, np.uint16)).save(directory / f"{index}.png")
    training = TrainingConfig(image_size=4, fit_white_level=fit_white_level)
    data = load_prepared_data(create_data_config(tmp_path, "ab", "c"), training, CPU)
    assert data.image_preprocessing.white_level == expected


def test_the_table_encoder_depends_only_on_training_rows(tmp_path):
    def prepare_table(name, changed_rows=()):
        cells = ["1e9,new" if row in changed_rows else f"{row % 7},{'uv'[row % 2]}" for row in range(80)]
        rows = (f"{cells[row]},{row % 2},{'abcd'[row // 20]}\n" for row in range(80))
        (path := tmp_path / name).write_text("size,kind,label,domain\n" + "".join(rows))
        return load_prepared_data(create_data_config(path), TrainingConfig(), CPU)

    original = prepare_table("original.csv")
    train_rows = set(original.split.get_train_indices().tolist())
    assert prepare_table("other.csv", set(range(80)) - train_rows).table_encoder == original.table_encoder
    assert prepare_table("training.csv", {min(train_rows)}).table_encoder != original.table_encoder
