from itertools import combinations

import pytest
import torch
from helpers import read_reference

from dgtune.models.discrepancies import GAMMAS, compute_coral, compute_pooled_mmd, mmd


def compute_naive_mmd(x, y):
    def compute_kernel_mean(a, b):
        distances = (a[:, None] - b).square().sum(dim=2)
        return sum(torch.exp(-gamma * distances) for gamma in GAMMAS).mean()

    return compute_kernel_mean(x, x) + compute_kernel_mean(y, y) - 2 * compute_kernel_mean(x, y)


@pytest.mark.parametrize("scale", range(3))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-5)])
def test_matches_the_released_code(shared, scale, dtype, tolerance):
    case = read_reference(shared, "discrepancy.json")[scale]
    features = [torch.tensor(domain, dtype=dtype) for domain in case["features"]]
    assert float(mmd(features)) == pytest.approx(case["mmd_batches_of_32"], abs=tolerance)
    assert float(mmd(features, batch_size=None)) == pytest.approx(case["mmd_whole_sets"], abs=tolerance)
    assert float(compute_coral(features)) == pytest.approx(case["coral"], rel=tolerance)


def test_is_the_expectation_over_batches_of_32():
    torch.manual_seed(0)
    x, y = torch.randn(200, 3), torch.randn(150, 3) + 0.5
    estimates = torch.stack(
        [compute_naive_mmd(x[torch.randint(200, (32,))], y[torch.randint(150, (32,))]) for _ in range(1000)]
    )
    assert float(mmd([x, y])) == pytest.approx(float(estimates.mean()), abs=4 * float(estimates.std()) / 1000**0.5)


def test_value_and_gradient_hold_across_blocks():
    torch.manual_seed(0)
    x, y = (0.2 * torch.randn(count, 3, dtype=torch.float64, requires_grad=True) for count in (700, 530))
    actual, expected = mmd([x, y], batch_size=None), compute_naive_mmd(x, y)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, (x, y)), torch.autograd.grad(expected, (x, y)))


def test_large_features_do_not_magnify_rounding():
    torch.manual_seed(0)
    features = [300 + 30 * torch.randn(50, 64) for _ in range(2)]
    assert float(mmd(features)) == pytest.approx(float(mmd([part.double() for part in features])), abs=1e-5)


def test_half_precision_features_are_computed_in_float32():
    torch.manual_seed(0)
    features = [torch.randn(50, 8).bfloat16() for _ in range(2)]
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = mmd(features)
    assert under_autocast == mmd([part.float() for part in features])


def test_one_domain_is_rejected():
    with pytest.raises(ValueError, match="two or more domains"):
        mmd([torch.zeros(4, 2)])


@pytest.mark.parametrize("function", [mmd, compute_coral])
@pytest.mark.parametrize("counts", [[40] * 8, [2, 90, 40, 7, 130, 3, 25]])
def test_many_domains_give_the_mean_over_pairs(function, counts):
    torch.manual_seed(0)
    features = [(0.2 * torch.randn(count, 3, dtype=torch.float64) + 1 / count).requires_grad_() for count in counts]
    actual, expected = function(features), torch.stack(list(map(function, combinations(features, 2)))).mean()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, features), torch.autograd.grad(expected, features))


def test_a_pair_has_the_product_of_its_domains_weights():
    torch.manual_seed(0)
    x, y, z = (torch.randn(count, 3, dtype=torch.float64) for count in (20, 1, 9))
    expected = (0.5 * mmd([x, y]) + 0.2 * mmd([x, z]) + 0.1 * mmd([y, z])) / 0.8
    torch.testing.assert_close(compute_pooled_mmd([x, y, z], [1, 0.5, 0.2], [20, 1, 9]), expected)
