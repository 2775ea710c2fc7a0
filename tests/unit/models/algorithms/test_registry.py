"""The list of built-in algorithms, and what a plug-in may replace or inherit."""

import copy

import pytest

from dgtune.models.algorithms import ALGORITHMS, PAPER_ALGORITHMS
from dgtune.models.algorithms.erm import ERM
from dgtune.utils.errors import InputError


def test_the_paper_algorithms_are_the_first_13_of_28():
    assert len(ALGORITHMS.built_in) == 28
    assert ALGORITHMS.built_in[:13] == PAPER_ALGORITHMS


def test_a_plug_in_may_replace_only_an_algorithm_that_is_not_in_the_paper():
    registry = copy.deepcopy(ALGORITHMS)
    registry.add("fishr", ERM)
    assert registry["Fishr"] is ERM
    with pytest.raises(InputError, match="built-in"):
        registry.add("VREx", ERM)


@pytest.mark.parametrize("flag", ["supports_cuda_graphs", "supports_domain_sampling"])
def test_capabilities_are_declared_and_not_inherited(flag):
    assert getattr(ERM, flag)
    assert not getattr(type("Undeclared", (ERM,), {}), flag)
    assert getattr(type("Declared", (ERM,), {flag: True}), flag)
