import pytest
import torch

from dgtune.models.discrepancies import compute_coral, mmd


@pytest.mark.parametrize("function", [mmd, compute_coral])
@pytest.mark.parametrize("domain_count", [3, 12])
def test_values_and_gradients_are_equal_on_both_devices(function, domain_count):
    torch.manual_seed(0)
    features = (0.2 * torch.randn(domain_count, 30, 5, dtype=torch.float64)).requires_grad_()
    actual, expected = function(features.cuda().unbind()).cpu(), function(features.unbind())
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, features), torch.autograd.grad(expected, features))
