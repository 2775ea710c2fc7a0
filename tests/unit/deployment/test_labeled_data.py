import pytest
from exporting import write_image_tree

from dgtune.data.columns import ColumnSelection
from dgtune.deployment.labeled_data import open_labeled_data
from dgtune.deployment.model_directory import read_model


@pytest.mark.parametrize(
    ("directories", "expected_domains"), [(["dark", "light"], ("dark", "light")), (["test"], ("all",))]
)
def test_classes_at_the_second_level_are_the_labels(image_deployment, tmp_path, directories, expected_domains):
    root = write_image_tree(tmp_path / "labeled", directories, count_per_class=1)
    dataset = open_labeled_data(root, read_model(image_deployment.model), ColumnSelection(), None)
    assert dataset.domains == expected_domains
    assert [dataset.classes[label] for label in dataset.labels] == [
        path.split("/")[-2] for path in dataset.inputs.paths
    ]
