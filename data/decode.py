"""Decodes image files to RGB pixels.

Exported models include a copy of this module, so it imports only Pillow, NumPy and, for HEIC files, pillow-heif.
It changes none of Pillow's process-wide settings.
"""

import io
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

type ImageSource = str | Path | IO[bytes]

MAX_16_BIT_VALUE = 65535
# Pillow's default decompression bomb limit. A JPEG above it is decoded at a reduced scale.
MAX_PIXELS = 178_956_970
MAX_JPEG_PIXELS = 500_000_000
# Pillow's plug-ins and pillow-heif raise any of these for a corrupt file.
DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    IndexError,
    struct.error,
    Image.DecompressionBombError,
)

_MIN_REDUCED_SIZE = (1024, 1024)
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class ImagePreprocessing:
    """The conversion from an image file to a network's input pixels.

    Attributes:
        size: Output width and height in pixels.
        interpolation: Name of a Pillow resampling filter, such as "bilinear" or "bicubic".
        white_level: The 16-bit value that maps to 255. Larger values are clipped. 8-bit images are unaffected.
            With 0, each image has the white level of its own bit depth.
    """

    size: int
    interpolation: str = "bilinear"
    white_level: int = MAX_16_BIT_VALUE


@dataclass(frozen=True)
class DecodedImage:
    """An image with its EXIF orientation applied, before conversion to 8-bit RGB."""

    image: Image.Image
    # The color samples of a 16-bit image as uint16 (height, width) or (height, width, 3), otherwise None.
    samples: np.ndarray | None = None
    # Pillow applies a TIFF's WhiteIsZero interpretation only to images of at most 8 bits.
    is_inverted: bool = False

    def get_max_value(self) -> int:
        """Return the largest 16-bit sample, at least 1, or 0 if the image has none.

        65535 is ignored, because it marks defective pixels and overlays in data of any bit depth.
        """
        return 0 if self.samples is None else int(self.samples.max(where=self.samples < MAX_16_BIT_VALUE, initial=1))

    def convert_to_rgb(self, white_level: int = MAX_16_BIT_VALUE) -> Image.Image:
        """Convert to 8-bit RGB, with transparent pixels composited onto white."""
        image = self.image
        if not white_level and self.samples is not None:
            white_level = compute_white_level(self.get_max_value())
        if image.mode == "F":
            image = _scale_to_8_bits(np.asarray(image), 1)
        # For a full-range color image, Pillow's own conversion (the high byte) is used.
        elif self.samples is not None and (self.samples.ndim == 2 or white_level != MAX_16_BIT_VALUE):
            image = _scale_to_8_bits(self.samples, white_level)
            if self.image.mode == "RGBA":
                image.putalpha(self.image.getchannel("A"))
        if self.is_inverted:
            image = ImageOps.invert(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def compute_white_level(max_value: int) -> int:
    """Return the maximum of the smallest bit depth, at least 8, that holds `max_value`: 4095 for 12-bit data."""
    return 2 ** max(max_value.bit_length(), 8) - 1


def load_pixels(source: ImageSource, preprocessing: ImagePreprocessing, allow_incomplete: bool = False) -> np.ndarray:
    """Decode and resize `source` to uint8 (size, size, 3). Raises one of `DECODE_ERRORS` if it is unreadable."""
    image = decode_image(source, allow_incomplete).convert_to_rgb(preprocessing.white_level)
    resampling = Image.Resampling[preprocessing.interpolation.upper()]
    return np.asarray(image.resize((preprocessing.size, preprocessing.size), resampling))


def decode_image(source: ImageSource, allow_incomplete: bool = False) -> DecodedImage:
    """`allow_incomplete` accepts the first page of a TIFF stack, and the rows of a truncated file that decode."""
    with _open_image(source) as image:
        has_16_bit_color = _select_low_bytes(image) is not None
        if not allow_incomplete:
            _require_single_page(image)
        elif not _try_load(image):
            has_16_bit_color = False
        ImageOps.exif_transpose(image, in_place=True)
    if has_16_bit_color:
        # Pillow has no 16-bit color mode and keeps each sample's high byte, so a second pass reads the low byte.
        with _open_image(source) as low_bytes:
            low_bytes.tile = _select_low_bytes(low_bytes) or []
            ImageOps.exif_transpose(low_bytes, in_place=True)
        return DecodedImage(image, (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes))[..., :3])
    if not image.mode.startswith(("I", "F")):
        return DecodedImage(image)
    values, maximum = np.asarray(image), 1 if image.mode == "F" else MAX_16_BIT_VALUE
    if not (values.min() >= 0 and values.max() <= maximum):
        raise ValueError(f"pixel values from {values.min()} to {values.max()} are outside the range 0 to {maximum}")
    is_inverted = _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == 0
    return DecodedImage(image, None if image.mode == "F" else values.astype(np.uint16), is_inverted)


def read_aspect_ratio(source: ImageSource) -> float:
    """Read width / height after EXIF orientation from the header."""
    with _open_image(source) as image:
        # The base class reads only the header, whereas the PNG override decodes the pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        # The TIFF plug-in has already swapped width and height.
        is_transposed = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        return image.height / image.width if is_transposed else image.width / image.height


class _TolerantJpegFile(JpegImagePlugin.JpegImageFile):
    """Appends an end-of-image marker to a truncated stream. VLCS has such files, and DomainBed trains on them."""

    _end_marker = b"\xff\xd9"

    def load_read(self, read_bytes: int) -> bytes:
        content = super().load_read(read_bytes)
        if not content:
            content, self._end_marker = self._end_marker, b""
        return content


@contextmanager
def _open_image(source: ImageSource) -> Iterator[ImageFile.ImageFile]:
    # Given a path, Pillow memory-maps an uncompressed TIFF, which scrambles the rows of a rotated one.
    with Path(source).open("rb") if isinstance(source, str | Path) else nullcontext(source) as file:
        file.seek(0)
        header = file.read(132)
        file.seek(0)
        image = _open_jpeg(file) if header.startswith(b"\xff\xd8\xff") else _identify_image(file, header)
        pixel_count, limit = image.width * image.height, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS
        if pixel_count > limit:
            raise ValueError(f"{pixel_count:,} pixels exceed the limit of {limit:,} for {image.format}")
        if pixel_count > MAX_PIXELS:
            image.draft(None, _MIN_REDUCED_SIZE)
        yield image


def _open_jpeg(file: IO[bytes]) -> ImageFile.ImageFile:
    """Open a JPEG of any size, without decoding it."""
    try:
        return _TolerantJpegFile(file)
    except Image.DecompressionBombError:
        frame_header_end = file.tell()
    # Pillow's size limit is process-wide, so the header is parsed with a size of 1 x 1 that is then restored.
    file.seek(0)
    stream = io.BytesIO(file.read())
    with stream.getbuffer() as content:
        # The frame header holds its length, the precision, height, width, channel count and 3 bytes per channel.
        for header_length in (8 + 3 * channel_count for channel_count in (3, 1, 4)):
            length, _, height, width = struct.unpack_from(">HBHH", content, frame_header_end - header_length)
            if length == header_length:
                break
        else:
            raise ValueError("corrupt JPEG frame header")
        size_offset = frame_header_end - header_length + 3
        struct.pack_into(">HH", content, size_offset, 1, 1)
        image = _TolerantJpegFile(stream)
        struct.pack_into(">HH", content, size_offset, height, width)
    image._size = width, height
    return image


def _identify_image(file: IO[bytes], header: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        if header[128:] == b"DICM":
            raise ValueError("DICOM is not supported; convert it to 16-bit PNG") from None
        if header[4:8] != b"ftyp":
            raise ValueError("not an image, or corrupt") from None
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ValueError("reading HEIC requires the pillow-heif package") from error
    file.seek(0)
    try:
        return HeifImageFile(file)
    except SyntaxError as error:
        raise ValueError(f"not a valid HEIC image ({str(error).strip()})") from error


def _try_load(image: ImageFile.ImageFile) -> bool:
    """Return whether every row was decoded. The other rows are black."""
    # After an error, Pillow discards the pixel buffer unless it existed before the call.
    image.load_prepare()
    try:
        image.load()
    except OSError:
        image.tile = []
        return False
    return True


def _get_tiff_tag(image: Image.Image, tag: int) -> int | None:
    return image.tag_v2.get(tag) if isinstance(image, TiffImagePlugin.TiffImageFile) else None


def _require_single_page(image: Image.Image) -> None:
    """Reject a TIFF stack. Pages flagged as thumbnails or pyramid levels are ignored."""
    if not (isinstance(image, TiffImagePlugin.TiffImageFile) and image.is_animated):
        return
    try:
        for page_index in range(1, image.n_frames):
            image.seek(page_index)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:
                raise ValueError(f"multi-page TIFF with {image.n_frames} pages; save each page as a separate file")
    except TypeError as error:
        raise ValueError(f"corrupt TIFF page directory ({error})") from error
    image.seek(0)


def _select_low_bytes(image: ImageFile.ImageFile) -> list[ImageFile._Tile] | None:
    """Return tiles that unpack the low byte of each sample, or None unless `image` has interleaved 16-bit color."""
    if _get_tiff_tag(image, ExifTags.Base.PlanarConfiguration) == 2:
        return None
    tiles = []
    for tile in image.tile:
        raw_mode, *arguments = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
        if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(raw_mode))):
            return None
        tiles.append(tile._replace(args=(match[1] + _OPPOSITE_BYTE_ORDER[match[2]], *arguments)))
    return tiles or None


def _scale_to_8_bits(values: np.ndarray, white_level: int) -> Image.Image:
    return Image.fromarray(np.rint(values * (255 / white_level)).clip(max=255).astype(np.uint8))
