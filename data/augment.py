"""DomainBed's training augmentation on a whole batch: resized crop, flip, color jitter and grayscale."""

import math

import torch
from torch import Tensor
from torch.nn import functional

CROP_AREA = (0.7, 1.0)
CROP_RATIO = (3 / 4, 4 / 3)
CROP_ATTEMPTS = 10
JITTER_STRENGTH = 0.3
GRAYSCALE_PROBABILITY = 0.1
# This many images fit in a CPU's cache x all transforms.
_CPU_CHUNK_SIZE = 4


def augment_images(pixels: Tensor, aspect_ratios: Tensor) -> Tensor:
    """Map uint8 (count, 3, size, size) to augmented floats in [0, 1], using the CPU's random generator."""
    count = len(pixels)
    factors = 1 + JITTER_STRENGTH * (2 * torch.rand(count, 4) - 1)
    final_saturation = (torch.rand(count, 1) >= GRAYSCALE_PROBABILITY).float()
    parameters = torch.cat([sample_crop_boxes(aspect_ratios), factors, final_saturation], dim=1).to(
        pixels.device, non_blocking=True
    )
    chunk_size = _CPU_CHUNK_SIZE if pixels.device.type == "cpu" else count
    chunks = zip(pixels.split(chunk_size), parameters.split(chunk_size), strict=True)
    return torch.cat([_transform_chunk(*chunk) for chunk in chunks])


def sample_crop_boxes(aspect_ratios: Tensor) -> Tensor:
    """Sample rows of (width, height, center x, center y) in coordinates from -1 to 1. A negative width flips."""
    count, aspect = len(aspect_ratios), aspect_ratios[:, None]
    area = torch.empty(count, CROP_ATTEMPTS).uniform_(*CROP_AREA)
    ratio = torch.empty(count, CROP_ATTEMPTS).uniform_(*map(math.log, CROP_RATIO)).exp()
    attempts = torch.stack([area * ratio / aspect, area / ratio * aspect], dim=2).sqrt()
    is_valid = (attempts <= 1).all(dim=2)
    has_valid_attempt = is_valid.any(dim=1, keepdim=True)
    clamped_aspect = aspect.clamp(*CROP_RATIO)
    center_crop = torch.cat([clamped_aspect / aspect, aspect / clamped_aspect], dim=1).clamp(max=1)
    size = torch.where(has_valid_attempt, attempts[torch.arange(count), is_valid.byte().argmax(dim=1)], center_crop)
    center = (1 - size) * (2 * torch.rand(count, 2) - 1) * has_valid_attempt
    size[:, 0] *= torch.where(torch.rand(count) < 0.5, -1, 1)
    return torch.cat([size, center], dim=1)


def crop_images(images: Tensor, boxes: Tensor) -> Tensor:
    size = images.shape[-1]
    pixel_centers = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x, y = (boxes[:, axis, None] * pixel_centers + boxes[:, axis + 2, None] for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp_(0, 1)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_convert_to_grayscale(images).mean(dim=(2, 3), keepdim=True), images, factor).clamp_(0, 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_convert_to_grayscale(images), images, factor).clamp_(0, 1)


def adjust_hue(images: Tensor, factor: Tensor) -> Tensor:
    """Shift the hue by `factor - 1`, where 1 is 360 degrees."""
    red, green, blue = images.split(1, dim=1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    hue_sector = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = hue_sector.div_(chroma.clamp(min=1e-8)).div_(6).add_(factor)
    # A channel is at its maximum within 60 degrees of its primary hue, and at its minimum beyond 120 degrees.
    primary_hues = torch.arange(3, device=images.device).view(1, 3, 1, 1) / 3
    offset = hue - primary_hues
    distance = offset.sub_(offset.round()).abs_()
    return value - distance.mul_(6).sub_(1).clamp_(0, 1).mul_(chroma)


def _convert_to_grayscale(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _transform_chunk(pixels: Tensor, parameters: Tensor) -> Tensor:
    images = crop_images(pixels.contiguous().float().div_(255), parameters[:, :4])
    factors = parameters[:, 4:, None, None].split(1, dim=1)
    for index in torch.randperm(4).tolist():
        images = (adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue)[index](images, factors[index])
    return adjust_saturation(images, factors[4])
