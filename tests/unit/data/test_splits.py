import itertools

import numpy as np
import pytest

from dgtune.data.dataset import Dataset
from dgtune.data.splits import assign_folds, split_dataset
from dgtune.utils.errors import InputError


def create_dataset(labels, domains, groups=None, images=None):
    """`images` has one integer per row. Equal integers give identical images."""
    inputs = np.zeros((len(labels), 1))
    if images is not None:
        inputs = np.asarray(images, "<u2").view(np.uint8).reshape(-1, 2, 1, 1)
    return Dataset.from_arrays(inputs, labels, domains, groups)


def split_stratified(dataset, seen_domains=None, test_domains=(), seed=0):
    return split_dataset(dataset, seen_domains or dataset.domains, test_domains, seed, "stratified", True)


def concatenate_parts(splits):
    parts = [(split.train_indices, split.validation_indices) for split in splits.values()]
    return tuple(np.concatenate(indices) for indices in zip(*parts, strict=True))


def create_random_dataset(random, group_count, mixed_fraction):
    """Skewed class, domain and group sizes. `mixed_fraction` of the rows leave their group's class or domain."""
    class_count, domain_count = random.randint(2, 5), random.randint(1, 4)
    groups = np.repeat(np.arange(group_count), random.geometric(random.choice([0.05, 0.2, 0.9]), group_count))
    columns = []
    for count in (class_count, domain_count):
        codes = random.choice(count, group_count, p=random.dirichlet(np.ones(count)))[groups]
        is_mixed = random.rand(len(groups)) < mixed_fraction
        columns.append(np.where(is_mixed, random.randint(count, size=len(groups)), codes))
    return create_dataset(*columns, groups)


def find_covered_strata(dataset, is_validation):
    strata = dataset.domain_codes * len(dataset.classes) + dataset.labels
    return set(strata[is_validation]) & set(strata[~is_validation])


@pytest.mark.parametrize(
    ("has_groups", "fingerprint", "validation_indices"),
    [
        (False, "7a007f74502a5ed9ca6ba0d61d9ee71b", [[11, 8, 9, 13], [39, 31, 28, 24]]),
        (True, "ee97cfeb95bd4dca2815bb9fed52c4a5", [[13, 0, 12], [39, 38, 26, 25]]),
    ],
)
def test_random_splits_and_fingerprints_equal_those_of_format_1(has_groups, fingerprint, validation_indices):
    rows = np.arange(40)
    dataset = Dataset.from_arrays(
        rows[:, None], rows % 2, np.repeat(["a", "b"], 20), rows * 7 % 13 if has_groups else None
    )
    split = split_dataset(dataset, ["a", "b"], [], 3, "random", exclude_leakage=False)
    assert dataset.fingerprint == fingerprint
    assert [part.validation_indices.tolist() for part in split.seen.values()] == validation_indices
    assert split.validation_weights == {"a": 1.0, "b": 1.0}


@pytest.mark.parametrize("method", ["random", "stratified"])
def test_no_group_crosses_a_split_and_a_fifth_is_held_out(method):
    for seed in range(40):
        random = np.random.RandomState(seed)
        groups = random.randint(random.randint(40, 200), size=600)
        domains = np.where(random.rand(600) < 0.05, random.randint(3, size=600), groups % 3)
        dataset = create_dataset(groups % 2, domains, groups)
        splits = split_dataset(dataset, dataset.domains, [], seed, method, True).seen
        train_indices, validation_indices = concatenate_parts(splits)
        assert sorted([*train_indices, *validation_indices]) == list(range(600))
        assert not set(groups[train_indices]) & set(groups[validation_indices])
        for domain, split in splits.items():
            assert 0.1 < len(split.validation_indices) / len(dataset.get_domain_indices(domain)) < 0.35


def test_validation_has_each_class_with_two_groups_in_the_domain():
    for seed in range(150):
        dataset = create_random_dataset(np.random.RandomState(seed), group_count=30 + seed, mixed_fraction=0)
        for domain, split in split_stratified(dataset, seed=seed).seen.items():
            indices = dataset.get_domain_indices(domain)
            group_counts = np.bincount(
                dataset.labels[indices][np.unique(dataset.groups[indices], return_index=True)[1]]
            )
            expected = set(np.flatnonzero(group_counts > 1)) if len(indices) >= 10 else set()
            assert expected <= set(dataset.labels[split.validation_indices]) & set(dataset.labels[split.train_indices])
            assert not set(dataset.groups[split.train_indices]) & set(dataset.groups[split.validation_indices])


def test_no_assignment_of_mixed_groups_covers_a_superset_of_the_strata():
    """Compares with exhaustive search, among the assignments that keep every stratum in training."""
    compared_count = 0
    for seed in range(150):
        dataset = create_random_dataset(np.random.RandomState(seed), group_count=7, mixed_fraction=0.15)
        if dataset.count_examples().sum(axis=1).min() < 10:
            continue
        train_indices, validation_indices = concatenate_parts(split_stratified(dataset, seed=seed).seen)
        assert not set(dataset.groups[train_indices]) & set(dataset.groups[validation_indices])
        covered = find_covered_strata(dataset, np.isin(np.arange(len(dataset.labels)), validation_indices))
        strata = dataset.domain_codes * len(dataset.classes) + dataset.labels
        for sides in itertools.product([False, True], repeat=7):
            is_validation = np.array(sides)[dataset.groups]
            if set(strata[~is_validation]) == set(strata):
                assert not find_covered_strata(dataset, is_validation) > covered, seed
        compared_count += 1
    assert compared_count > 40


@pytest.mark.parametrize(
    ("labels", "groups"),
    [(np.arange(1500) % 100 == 0, None), (np.arange(360) // 20 % 2, np.arange(360) // 20)],
    ids=["rare_class", "few_groups"],
)
def test_both_classes_are_on_both_sides_for_every_seed(labels, groups):
    dataset = create_dataset(labels, np.repeat(list("abc"), len(labels) // 3), groups)
    validation_sets = set()
    for seed in range(30):
        result = split_stratified(dataset, ["a", "b"], ["c"], seed)
        assert not result.warnings
        for split in (*result.seen.values(), *result.test.values()):
            assert set(labels[split.validation_indices]) == set(labels[split.train_indices]) == {0, 1}
        validation_sets.add(frozenset(result.seen["a"].validation_indices))
    assert len(validation_sets) > 5


def test_a_class_that_validation_cannot_cover_is_named():
    labels = ["rare"] + ["x", "y"] * 50
    result = split_stratified(create_dataset(labels, ["a"] * 51 + ["b"] * 50))
    assert 0 in result.seen["a"].train_indices
    assert result.warnings == ["Validation has no example of class 'rare' in 'a'."]


def test_a_tiny_domain_trains_without_validation_and_is_scored_whole():
    dataset = create_dataset(np.arange(833) % 2, np.repeat(list("abcd"), [400, 400, 3, 30]))
    result = split_stratified(dataset)
    assert result.validation_weights == {"a": 1.0, "b": 1.0, "c": 0.0, "d": 0.3}
    assert [len(split.train_indices) for split in result.seen.values()] == [320, 320, 3, 24]
    assert "training only: 'c'" in result.warnings[0] and "'d'" in result.warnings[1]
    assert len(split_stratified(dataset, ["a", "b"], ["c"]).test["c"].train_indices) == 3


def test_domains_that_are_all_small_still_validate():
    result = split_stratified(create_dataset(np.arange(12) % 2, np.repeat(["a", "b"], 6)))
    assert result.validation_weights == {"a": 1.0, "b": 1.0}
    with pytest.raises(InputError, match="None of the seen domains 'a', 'b'"):
        split_stratified(create_dataset(np.arange(60) % 2, np.repeat(["a", "b"], 30), np.repeat([0, 1], 30)))


@pytest.mark.parametrize("method", ["random", "stratified"])
def test_test_rows_of_a_seen_group_are_excluded(method):
    groups = np.concatenate([np.arange(60), np.arange(60), np.arange(40, 100)]).repeat(5)
    dataset = create_dataset(groups % 2, np.repeat(list("abc"), 300), groups)
    result = split_dataset(dataset, ["a", "b"], ["c"], 0, method, exclude_leakage=True)
    assert result.excluded_counts == {"c": 100} and "100 of 300 examples are excluded" in result.warnings[-1]
    assert set(groups[np.concatenate(concatenate_parts(result.test))]) == set(range(60, 100))
    assert split_dataset(dataset, ["a", "b"], ["c"], 0, method, exclude_leakage=False).excluded_counts == {"c": 0}
    with pytest.raises(InputError, match="Every group of test domain 'a' is also in a seen domain"):
        split_dataset(dataset, ["b", "c"], ["a"], 0, method, exclude_leakage=True)


@pytest.mark.parametrize("groups", [None, np.arange(300) // 2], ids=["no_groups", "groups"])
def test_identical_images_are_one_group(groups):
    images = np.arange(300)
    images[50:100:2], images[100:110], images[299] = images[0:50:2] + 1, images[10:20], 0
    dataset = create_dataset(np.arange(300) % 2, np.repeat(list("abc"), 100), groups, images)
    for seed in range(10):
        result = split_stratified(dataset, ["a", "b"], ["c"], seed)
        train_indices, validation_indices = concatenate_parts(result.seen)
        assert not set(images[train_indices]) & set(images[validation_indices])
        if groups is not None:
            assert not set(groups[train_indices]) & set(groups[validation_indices])
        assert result.excluded_counts == {"c": 1 if groups is None else 2}


@pytest.mark.parametrize("method", ["random", "stratified"])
def test_the_test_domain_does_not_affect_the_seen_split(method):
    random = np.random.RandomState(0)
    seen_groups = 2 * np.concatenate([random.randint(40, size=100), random.randint(35, 80, size=100)])
    seen_columns = [
        2 * random.randint(3, size=200),
        np.repeat(["b", "c"], 100),
        seen_groups,
        random.randint(900, size=200),
    ]
    results = []
    for test_count in (30, 80, 150):
        # The test rows come first, add classes and groups, and link seen groups through identical images.
        test_groups = np.where(
            np.arange(test_count) < 20, 1001 + np.arange(test_count), random.randint(160, size=test_count)
        )
        test_images = np.where(
            np.arange(test_count) < 20, 1001 + np.arange(test_count), random.choice(seen_columns[3], test_count)
        )
        test_columns = [random.randint(6, size=test_count), ["a"] * test_count, test_groups, test_images]
        dataset = create_dataset(*map(np.concatenate, zip(test_columns, seen_columns, strict=True)))
        result = split_dataset(dataset, ["b", "c"], ["a"], 0, method, exclude_leakage=True)
        results.append([(indices - test_count).tolist() for indices in concatenate_parts(result.seen)])
    assert results[0] == results[1] == results[2]


def test_identical_rows_are_one_group_only_if_features_are_continuous():
    random, domains = np.random.RandomState(0), np.repeat(list("abc"), 100)
    continuous = random.randn(300, 6)
    continuous[50:100], continuous[295:], continuous[290] = continuous[:50], continuous[:5], -continuous[5]
    result = split_stratified(Dataset.from_arrays(continuous, np.arange(300) % 2, domains), ["a", "b"], ["c"])
    assert not set(result.seen["a"].train_indices % 50) & set(result.seen["a"].validation_indices % 50)
    assert result.excluded_counts == {"c": 5}
    assert Dataset.from_arrays(continuous > 0, np.arange(300) % 2, domains).duplicate_codes is None


def test_groups_with_unique_classes_still_give_a_validation_set():
    groups = np.arange(400) // 20
    labels = np.where(np.arange(400) % 20 == 0, 2 + groups, np.arange(400) % 2)
    result = split_stratified(create_dataset(labels, ["a"] * 400, groups))
    assert len(result.seen["a"].validation_indices) == 40 and "Training has no example" in result.warnings[-1]
    with pytest.raises(InputError, match="A class needs two groups"):
        split_stratified(create_dataset(groups // 10, ["a"] * 400, groups // 10))


def test_folds_partition_the_domains_by_name_alone():
    for sizes in ([2] * 5, [9, 1, 1, 4, 30]):
        dataset = create_dataset(np.zeros(sum(sizes)), np.repeat(["10", "9", "b", "a", "c"], sizes))
        assert assign_folds(dataset, 2) == [("9", "a", "c"), ("10", "b")]
    with pytest.raises(InputError, match="--folds is 6"):
        assign_folds(dataset, 6)
