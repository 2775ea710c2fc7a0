import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dgtune.data import sources
from dgtune.data.catalog import DATASETS, open_dataset
from dgtune.data.download import download_dataset
from dgtune.data.sources import Archive
from dgtune.utils.errors import DgtuneError

FILES = {f"kfold/{domain}/{label}/1.jpg": b"image" for domain in "ab" for label in "xy"}


@pytest.fixture
def serve_archive(tmp_path):
    (root := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def publish_archive(name, content, md5=None):
            if content is not None:
                (root / name).write_bytes(content)
            return Archive(name, f"http://127.0.0.1:{server.server_port}/{name}", md5)

        yield publish_archive
        server.shutdown()


def create_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar(files, link=None):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
        if link:
            member = tarfile.TarInfo("kfold/link")
            member.type, member.linkname = tarfile.SYMTYPE, link
            archive.addfile(member)
    return buffer.getvalue()


def create_pacs_source(archive):
    return replace(sources.PACS, archives=(archive,), domain_count=2, class_count=2, image_count=4)


@pytest.mark.parametrize(("name", "create_archive"), [("a.zip", create_zip), ("a.tar.gz", create_tar)])
def test_download_command_creates_a_readable_dataset(
    command, serve_archive, monkeypatch, tmp_path, name, create_archive
):
    monkeypatch.setitem(
        vars(DATASETS["PACS"]), "source", create_pacs_source(serve_archive(name, create_archive(FILES)))
    )
    assert command("data", "download", "pacs", "--data-dir", "datasets")[:2] == (0, "datasets/PACS\n")
    assert open_dataset("PACS", tmp_path / "datasets").count_examples().tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("content", [None, b"<html>Quota exceeded</html>"])
def test_failed_download_names_a_path_for_manual_download(serve_archive, tmp_path, content):
    source = create_pacs_source(serve_archive("a.zip", content))
    with pytest.raises(DgtuneError, match=f"Download a.zip manually.*save it as {tmp_path}/data/a.zip"):
        download_dataset(source, tmp_path / "data")
    (tmp_path / "data/a.zip").write_bytes(create_zip(FILES))
    assert (download_dataset(source, tmp_path / "data") / "a/x/1.jpg").read_bytes() == b"image"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", create_zip(FILES | {"../../escaped": b"!"}), "unsafe"),
        ("a.tar.gz", create_tar(FILES | {"../../escaped": b"!"}), "unsafe"),
        ("a.tar.gz", create_tar(FILES, link="../../.."), "unsafe"),
        ("a.zip", create_zip(FILES | {"bomb": bytes(2**25)}), "exceeds 50 times"),
        ("a.zip", create_zip(dict(list(FILES.items())[:3])), "3 images, not 4"),
    ],
    ids=["zip outside", "tar outside", "link", "bomb", "incomplete"],
)
def test_invalid_archive_leaves_no_extracted_files(serve_archive, tmp_path, name, content, message):
    with pytest.raises(DgtuneError, match=message):
        download_dataset(create_pacs_source(serve_archive(name, content)), tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").iterdir() if path.suffix != ".lock"] == [name]


def test_missing_mnist_is_downloaded_and_verified(shared, serve_archive, monkeypatch, tmp_path):
    contents = {path.name: path.read_bytes() for path in (shared / "datasets/MNIST/raw").iterdir()}
    archives = [serve_archive(name, content, hashlib.md5(content).hexdigest()) for name, content in contents.items()]
    monkeypatch.setattr(sources, "MNIST", replace(sources.MNIST, archives=tuple(archives)))
    assert len(open_dataset("ColoredMNIST", tmp_path / "data").labels) == 70_000
    shutil.rmtree(tmp_path / "data")
    serve_archive(archives[0].filename, b"tampered")
    with pytest.raises(DgtuneError, match="has checksum"):
        open_dataset("ColoredMNIST", tmp_path / "data")


def test_camera_traps_are_sorted_by_location_and_species(serve_archive, tmp_path):
    records = [(38, "cat"), (100, "dog"), (7, "cat"), (38, "car")]
    annotations = {
        "categories": [{"id": name, "name": name} for name in ("cat", "dog", "car")],
        "images": [{"id": i, "location": location, "file_name": f"{i}.jpg"} for i, (location, _) in enumerate(records)],
        "annotations": [{"image_id": i, "category_id": name} for i, (_, name) in enumerate(records)],
    }
    files = {f"eccv_18_all_images_sm/{i}.jpg": b"image" for i in range(4)}
    files["eccv_18_annotation_files/train_annotations.json"] = json.dumps(annotations).encode()
    source = replace(
        sources.TERRA_INCOGNITA, archives=(serve_archive("t.tar.gz", create_tar(files)),), domain_count=2, class_count=2
    )
    directory = download_dataset(source, tmp_path / "data")
    assert {str(path.relative_to(directory)) for path in directory.rglob("*.jpg")} == {
        "location_38/cat/0.jpg",
        "location_100/dog/1.jpg",
    }
