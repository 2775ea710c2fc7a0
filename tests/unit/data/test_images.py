import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from dgtune.data import images
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.images import ImageFiles
from dgtune.data.listing import format_skipped_files, list_images
from dgtune.utils.errors import InputError

GRAY = np.random.RandomState(0).randint(256, size=(64, 64), dtype=np.uint8)


def write_images(directory, pixels_by_name):
    for name, pixels in pixels_by_name.items():
        Image.fromarray(pixels).save(directory / name)
    return ImageFiles([str(directory / name) for name in pixels_by_name])


def test_pixel_digests_identify_equal_pixels_in_any_format(tmp_path):
    dark = np.zeros((4, 4), np.uint16)
    pixels = {"a.png": GRAY, "a.bmp": GRAY, "reshaped.png": GRAY.reshape(32, 128), "0.png": dark, "1.png": dark + 1}
    digests = write_images(tmp_path, pixels).inspect().pixel_digests
    assert digests[0] == digests[1] and len(set(digests)) == 4


def test_unreadable_files_are_listed_and_are_not_duplicates(tmp_path):
    write_images(tmp_path, {"valid.png": GRAY})
    (tmp_path / "truncated.png").write_bytes((tmp_path / "valid.png").read_bytes()[:2000])
    (tmp_path / "header.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(64))
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "link.jpg").symlink_to(tmp_path / "missing.jpg")
    paths = list_images(tmp_path).paths
    for _ in range(2):
        inspection = ImageFiles(paths).inspect()
        assert [file.path for file in inspection.unreadable] == paths[:4]
        assert len(set(inspection.pixel_digests)) == 5
    assert "truncated" in inspection.unreadable[3].cause
    with pytest.raises(InputError, match=r"(?s)2 of the image files cannot be read.*header.HEIC.*truncated.png"):
        ImageFiles([paths[1], paths[4], paths[3]]).get_pixels(ImagePreprocessing(8))


def test_inspection_is_cached_until_a_file_changes(tmp_path, monkeypatch):
    decoded_paths, decode_image = [], images.decode_image
    monkeypatch.setattr(images, "decode_image", lambda path: decoded_paths.append(path) or decode_image(path))
    files = write_images(tmp_path, {"a.png": GRAY, "b.png": GRAY})
    files.inspect()
    ImageFiles(files.paths).get_white_level(np.arange(2))
    assert decoded_paths == files.paths
    write_images(tmp_path, {"b.png": GRAY[:9]})
    assert len(set(ImageFiles(files.paths).inspect().pixel_digests)) == 2


def test_a_saturated_pixel_does_not_darken_12_bit_images(tmp_path):
    samples = GRAY.astype(np.uint16) * 16
    samples[0, 0] = 65535
    files = write_images(tmp_path, {"defect.png": samples, "mask.png": (GRAY > 99).astype(np.uint16) * 65535})
    assert files.get_white_level(np.arange(2)) == 4095
    defect, mask = files.get_pixels(ImagePreprocessing(64, white_level=0))
    assert np.median(defect) == pytest.approx(np.median(GRAY), abs=3) and mask.max() == 255


def test_white_level_depends_only_on_the_selected_rows(tmp_path):
    samples = GRAY.astype(np.uint16)
    pixels = {"8.png": GRAY, "12.png": samples * 16, "16.png": samples * 257, "dark.png": samples // 16}
    files = write_images(tmp_path, pixels)
    white_levels = [files.get_white_level(np.array(indices)) for indices in ([0], [0, 1], [1, 2], [3], [1, 3])]
    assert white_levels == [0, 4095, 65535, 255, 4095]
    eight_bit, twelve_bit = files.get_pixels(ImagePreprocessing(64, white_level=4095))[:2].astype(int)
    assert np.abs(eight_bit - twelve_bit).max() <= 1


def test_each_preprocessing_has_its_own_pixel_cache(tmp_path):
    files = write_images(tmp_path, {"a.png": GRAY.astype(np.uint16) * 16})
    settings = [(32,), (16,), (32, "bicubic"), (32, "bilinear", 4095)]
    assert len({files.get_pixels(ImagePreprocessing(*values)).tobytes() for values in settings}) == 4


def test_digest_depends_on_contents_and_not_on_paths(tmp_path):
    files = write_images(tmp_path, {"a.png": GRAY})
    assert ImageFiles([str(shutil.copy(files.paths[0], tmp_path / "copy.png"))]).digest == files.digest
    assert write_images(tmp_path, {"a.png": GRAY[:9]}).digest != files.digest


def test_map_files_prefetches_a_bounded_number_of_files_in_order():
    files, read_paths, prefetched = ImageFiles([str(index) for index in range(5000)]), [], threading.Event()

    def read_file(path):
        read_paths.append(path)
        if path == "64":
            prefetched.set()
        return path

    results = files.map_files(read_file, "Reading")
    first_result = next(results)
    assert prefetched.wait(30) and len(read_paths) < 1000
    assert [first_result, *results] == files.paths


def test_unsupported_files_are_counted_and_named(tmp_path):
    for name in ("a.JP2", "b.HEIC", "1.dcm", "2.DCM", "IM0001", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).touch()
    paths, skipped = list_images(tmp_path)
    assert paths == [str(tmp_path / "a.JP2"), str(tmp_path / "b.HEIC")]
    message = format_skipped_files(skipped)
    assert message.startswith("Skipped 3 unsupported files (2 .dcm, 1 without a suffix). Convert DICOM")
    assert str(tmp_path / "IM0001") in message


def test_symbolic_link_cycle_is_rejected(tmp_path):
    (tmp_path / "cycle").symlink_to(tmp_path)
    with pytest.raises(InputError, match="symbolic link cycle"):
        list_images(tmp_path)
