import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from dgtune.data import decode
from dgtune.data.decode import DECODE_ERRORS, ImagePreprocessing, decode_image, load_pixels, read_aspect_ratio

NOISE = np.random.RandomState(0).randint(256, size=(48, 64, 3), dtype=np.uint8)


def encode_image(pixels, format, **options):
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(stream := io.BytesIO(), format, **options)
    return stream


def decode_rgb(source, white_level=65535):
    return np.asarray(decode_image(source).convert_to_rgb(white_level))


def create_exif(orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    return exif


def encode_16_bit_color_png(samples):
    height, width, channel_count = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channel_count], 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    content = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + content)


def encode_16_bit_tiff(samples, photometric, byte_order="<", compression=1):
    height, width, channel_count = samples.shape
    strip = samples.astype(f"{byte_order}u2").tobytes()
    strip = zlib.compress(strip) if compression == 8 else strip
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: photometric, 273: 122, 277: channel_count}
    tags |= {278: height, 279: len(strip)}
    header = {"<": b"II", ">": b"MM"}[byte_order] + struct.pack(f"{byte_order}HIH", 42, 8, len(tags))
    entries = b"".join(struct.pack(f"{byte_order}HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return io.BytesIO(header + entries + bytes(4) + strip)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000"])
def test_pixels_equal_a_plain_pillow_resize(format, interpolation):
    stream = encode_image(NOISE, format)
    expected = Image.open(stream).convert("RGB").resize((8, 8), Image.Resampling[interpolation.upper()])
    np.testing.assert_array_equal(load_pixels(stream, ImagePreprocessing(8, interpolation)), expected)


@pytest.mark.parametrize(
    ("mode", "format"), [("L", "PNG"), ("LA", "PNG"), ("RGBA", "PNG"), ("P", "GIF"), ("CMYK", "JPEG")]
)
def test_color_modes_convert_to_rgb(mode, format):
    pixels = decode_rgb(encode_image(Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode), format))
    assert pixels.shape == (8, 8, 3) and np.abs(pixels.astype(int) - 102).max() <= 2


def test_transparent_pixels_are_white():
    assert (decode_rgb(encode_image(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "PNG")) == 255).all()


def test_heic_is_decoded_and_rotated_once_without_registering_a_plugin():
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[:, :64] = 255
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(stream := io.BytesIO(), exif=create_exif(6).tobytes())
    assert np.abs(decode_rgb(stream).astype(int) - np.rot90(pixels, -1)).mean() < 3
    assert read_aspect_ratio(stream) == 0.5
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("format", "options"), [("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"})])
def test_orientation_applies_to_pixels_and_aspect_ratio(tmp_path, format, options, orientation):
    gray = NOISE[..., 0]
    (path := tmp_path / "image").write_bytes(
        encode_image(gray, format, exif=create_exif(orientation), **options).getvalue()
    )
    expected = ImageOps.exif_transpose(Image.open(encode_image(gray, "PNG", exif=create_exif(orientation))))
    np.testing.assert_array_equal(decode_rgb(path)[..., 0], expected)
    assert read_aspect_ratio(path) == expected.width / expected.height


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM", "JPEG2000"])
def test_16_bit_values_are_scaled_by_the_white_level(format):
    stream = encode_image(np.array([[0, 2056, 4095, 32896, 65535]], np.uint16), format)
    assert decode_rgb(stream)[0, :, 0].tolist() == [0, 8, 16, 128, 255]
    assert decode_rgb(stream, 4095)[0, :, 0].tolist() == [0, 128, 255, 255, 255]


@pytest.mark.parametrize(
    "encode",
    [
        encode_16_bit_color_png,
        lambda samples: encode_16_bit_color_png(np.dstack([samples, np.full(samples.shape[:2], 65535)])),
        lambda samples: encode_16_bit_tiff(samples, 2),
        lambda samples: encode_16_bit_tiff(samples, 2, ">"),
        lambda samples: encode_16_bit_tiff(samples, 2, ">", compression=8),
    ],
    ids=["png", "png-alpha", "tiff", "tiff-big-endian", "tiff-deflate"],
)
def test_12_bit_color_keeps_every_level(encode):
    stream = encode(np.rint(NOISE * (4095 / 255)).astype(np.uint16))
    np.testing.assert_array_equal(decode_rgb(stream, 4095), NOISE)
    np.testing.assert_array_equal(decode_rgb(stream), Image.open(stream).convert("RGB"))


def test_white_is_zero_tiff_is_inverted():
    stream = encode_16_bit_tiff(np.array([[[0], [4095]]]), photometric=0)
    assert decode_rgb(stream, 4095)[0, :, 0].tolist() == [255, 0]
    assert decode_rgb(stream)[0, :, 0].tolist() == [255, 239]


@pytest.mark.parametrize("values", [np.array([[-1000, 5]], np.int32), np.array([[0.5, np.nan]], np.float32)])
def test_out_of_range_values_are_rejected(values):
    with pytest.raises(ValueError, match="outside the range"):
        decode_image(encode_image(values, "TIFF"))


def test_multi_page_tiff_is_rejected_unless_the_other_pages_are_thumbnails():
    options = {"save_all": True, "append_images": [Image.new("RGB", (4, 4))]}
    with pytest.raises(ValueError, match="multi-page TIFF with 2 pages"):
        decode_image(encode_image(NOISE, "TIFF", **options))
    np.testing.assert_array_equal(decode_rgb(encode_image(NOISE, "TIFF", tiffinfo={254: 1}, **options)), NOISE)


@pytest.mark.parametrize("progressive", [False, True])
def test_truncated_jpeg_decodes_as_in_domainbed(monkeypatch, progressive):
    stream = io.BytesIO(encode_image(NOISE, "JPEG", progressive=progressive).getvalue()[:-200])
    actual = decode_rgb(stream)
    assert ImageFile.LOAD_TRUNCATED_IMAGES is False
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    np.testing.assert_array_equal(actual, Image.open(stream))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "AVIF"])
def test_other_truncated_formats_are_unreadable(format):
    content = encode_image(NOISE, format).getvalue()
    with pytest.raises(DECODE_ERRORS):
        decode_image(io.BytesIO(content[: len(content) // 2]))


@pytest.mark.parametrize("format", ["PNG", "BMP"])
def test_allow_incomplete_decodes_a_truncated_file_as_format_1_did(monkeypatch, format):
    content = encode_image(NOISE, format).getvalue()
    stream = io.BytesIO(content[: len(content) // 2])
    actual = decode_image(stream, allow_incomplete=True).convert_to_rgb()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    np.testing.assert_array_equal(actual, Image.open(stream))


def test_dicom_is_named():
    with pytest.raises(ValueError, match="DICOM is not supported"):
        decode_image(io.BytesIO(bytes(128) + b"DICM" + bytes(64)))


def resize_jpeg_header(content, width, height):
    size_offset = content.index(b"\xff\xc0") + 5
    return io.BytesIO(content[:size_offset] + struct.pack(">HH", height, width) + content[size_offset + 4 :])


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_200_megapixel_jpeg_is_decoded_at_reduced_scale(mode):
    content = encode_image(Image.new("RGB", (64, 64), "white").convert(mode), "JPEG").getvalue()
    stream = resize_jpeg_header(content, 16320, 12240)
    pixels = decode_rgb(stream)
    assert pixels.shape == (1530, 2040, 3) and pixels[0, 0].min() > 250
    assert read_aspect_ratio(stream) == pytest.approx(4 / 3)
    assert decode.MAX_PIXELS == 2 * Image.MAX_IMAGE_PIXELS


def test_jpeg_above_the_pixel_limit_is_rejected():
    with pytest.raises(ValueError, match="900,000,000 pixels exceed the limit of 500,000,000"):
        decode_image(resize_jpeg_header(encode_image(NOISE, "JPEG").getvalue(), 30000, 30000))
