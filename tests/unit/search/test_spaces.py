import pytest

from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.hyperparameters import Choice, Range
from dgtune.search.spaces import apply_overrides, apply_profile
from dgtune.utils.errors import InputError

IRM = ALGORITHMS["IRM"].Hyperparameters


def test_overrides_fix_list_and_narrow():
    overrides = {"lr": "1e-4", "batch_size": ["16", "32"], "irm_lambda": {"low": "1e3", "high": "1e4"}}
    space = apply_overrides(IRM.get_default_space(False), IRM, overrides)
    assert space["lr"] == Choice(1e-4, (1e-4,))
    assert space["batch_size"] == Choice(16, (16, 32))
    assert space["irm_lambda"] == Range(1e3, 1e3, 1e4, log=True)


@pytest.mark.parametrize(("algorithm", "weight_decay"), [("IRM", "weight_decay"), ("DANN", "weight_decay_g")])
def test_the_small_data_profile_searches_regularization_and_the_head(algorithm, weight_decay):
    original = ALGORITHMS[algorithm].Hyperparameters.get_default_space(False)
    space = apply_profile(original, "small-data")
    assert space.keys() == {"head", *original}
    assert isinstance(space[weight_decay], Range) and len(space["resnet_dropout"].options) > 1
    assert apply_profile(original, "domainbed") == original


def test_an_unknown_head_is_refused():
    with pytest.raises(InputError, match="Did you mean 'linear'"):
        apply_overrides(apply_profile(IRM.get_default_space(False), "small-data"), IRM, {"head": "liner"})
