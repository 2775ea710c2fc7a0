import copy

import pytest
import torch
from torch import nn

from dgtune.models.memory_format import ensure_channels_last_support


class ViewBackbone(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, inputs):
        return self.layer(inputs).relu().view(inputs.size(0), -1)


@pytest.mark.parametrize("layer", [nn.Conv2d(3, 4, 3), nn.Identity()], ids=["convolution", "identity"])
def test_a_backbone_that_calls_view_runs_in_channels_last(layer):
    backbone, inputs = ViewBackbone(layer), torch.randn(5, 3, 8, 8)
    expected, channels_last_inputs = backbone(inputs), inputs.to(memory_format=torch.channels_last)
    with pytest.raises(RuntimeError, match="view size"):
        backbone(channels_last_inputs)
    adapted = copy.deepcopy(ensure_channels_last_support(backbone, (3, 8, 8))).to(memory_format=torch.channels_last)
    torch.testing.assert_close(adapted(channels_last_inputs), expected)


def test_a_compatible_backbone_keeps_channels_last_activations():
    backbone = ensure_channels_last_support(nn.Conv2d(3, 4, 3), (3, 8, 8))
    outputs = backbone(torch.randn(5, 3, 8, 8).to(memory_format=torch.channels_last))
    assert outputs.is_contiguous(memory_format=torch.channels_last)
