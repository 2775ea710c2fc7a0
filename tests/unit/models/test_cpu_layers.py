import pytest
import torch

from dgtune.models.cpu_layers import NarrowGroupNorm, WinogradConv


def test_the_fast_group_norm_is_within_bfloat16_rounding_of_pytorchs():
    torch.manual_seed(0)
    norm, output_gradient = NarrowGroupNorm(8, 64), torch.randn(6, 64, 28, 28).bfloat16()
    torch.nn.init.normal_(norm.weight)
    torch.nn.init.normal_(norm.bias)
    feature_maps = (torch.randn(6, 64, 28, 28) + torch.randn(6, 64, 1, 1)).relu().bfloat16()

    def compute_output_and_gradients(dtype):
        inputs = feature_maps.to(dtype, memory_format=torch.channels_last).requires_grad_()
        outputs = norm(inputs)
        return outputs, *torch.autograd.grad(outputs, (inputs, norm.weight, norm.bias), output_gradient.to(dtype))

    for actual, expected in zip(
        compute_output_and_gradients(torch.bfloat16), compute_output_and_gradients(torch.float32), strict=True
    ):
        assert (actual.float() - expected).norm() < 2**-7 * expected.norm()


@pytest.mark.parametrize("size", [(12, 12), (14, 14), (16, 16), (21, 21), (14, 16), (40, 40)])
def test_the_fast_convolution_has_the_values_and_gradients_of_pytorchs(size):
    torch.manual_seed(0)
    layer, feature_maps, output_gradient = WinogradConv(16, 24), torch.randn(3, 16, *size), torch.randn(3, 24, *size)
    # Transforms that are cached in inference mode must be usable in training.
    with torch.inference_mode():
        layer(feature_maps)

    def compute_output_and_gradients(dtype):
        inputs = feature_maps.to(dtype, memory_format=torch.channels_last).requires_grad_()
        outputs = layer.to(dtype)(inputs)
        return outputs, *torch.autograd.grad(outputs, (inputs, layer.weight, layer.bias), output_gradient.to(dtype))

    for actual, expected in zip(
        compute_output_and_gradients(torch.float32), compute_output_and_gradients(torch.float64), strict=True
    ):
        assert (actual - expected).norm() < 1e-4 * expected.norm()
