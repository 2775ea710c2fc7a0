import pytest
import torch
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as reference

from dgtune.data import augment


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
@pytest.mark.parametrize("factor", [0.7, 0.93, 1.3])
def test_color_adjustments_match_torchvision(name, factor):
    images = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    images[0, :, :4] = 0.5
    expected = getattr(reference, f"adjust_{name}")(images, factor - 1 if name == "hue" else factor)
    torch.testing.assert_close(
        getattr(augment, f"adjust_{name}")(images, torch.full((3, 1, 1, 1), factor)), expected, atol=2e-4, rtol=0
    )


def test_crop_matches_torchvision_except_at_the_border():
    image = torch.rand(1, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    expected = reference.resized_crop(image, top=10, left=4, height=30, width=32, size=[40, 40]).flip(3)
    actual = augment.crop_images(image, torch.tensor([[-0.8, 0.75, 0.0, 0.25]]))
    torch.testing.assert_close(actual[..., 1:-1, 1:-1], expected[..., 1:-1, 1:-1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("width", "height"), [(600, 600), (900, 600), (300, 900)])
def test_crop_size_distribution_matches_torchvision(width, height):
    torch.manual_seed(0)
    image = torch.empty(0, height, width)
    sizes = [RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3))[:1:-1] for _ in range(1500)]
    expected = torch.tensor(sizes) / torch.tensor([width, height])
    boxes = augment.sample_crop_boxes(torch.full((1500,), width / height))
    torch.testing.assert_close(
        torch.std_mean(boxes[:, :2].abs(), dim=0), torch.std_mean(expected, dim=0), atol=0.01, rtol=0
    )
    assert (boxes[:, :2].abs() + boxes[:, 2:].abs() <= 1 + 1e-6).all()
    assert float((boxes[:, 0] < 0).float().mean()) == pytest.approx(0.5, abs=0.05)


def test_grayscale_probability_is_ten_percent():
    torch.manual_seed(0)
    images = augment.augment_images(torch.randint(256, (1000, 3, 8, 8), dtype=torch.uint8), torch.ones(1000))
    assert images.min() >= 0 and images.max() <= 1
    assert float((images.std(dim=1).amax(dim=(1, 2)) < 1e-6).float().mean()) == pytest.approx(0.1, abs=0.03)
