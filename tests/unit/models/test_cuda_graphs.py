import copy

import pytest
import torch
from torch import nn

from dgtune.models.cuda_graphs import FastNormalizationMode


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(8), nn.GroupNorm(2, 8)], ids=["batch_norm", "group_norm"])
def test_fast_normalization_gives_the_same_features_and_gradients(layer):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), layer).double().eval()
    for tensor in layer.state_dict().values():
        tensor.copy_(0.5 + torch.rand(tensor.shape))
    fast_network, inputs = copy.deepcopy(network), torch.randn(3, 3, 8, 8, dtype=torch.float64)
    with FastNormalizationMode():
        actual = fast_network(inputs)
    expected = network(inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), list(fast_network.parameters())),
        torch.autograd.grad(expected.square().sum(), list(network.parameters())),
    )
