"""The URLs of the public datasets, and the conversion of their archives to DomainBed's directory layout."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Archive:
    filename: str
    url: str
    md5: str | None = None


@dataclass(frozen=True)
class Source:
    directory: str
    homepage: str
    archives: tuple[Archive, ...]
    # Maps the extraction directory to the root of the domain/class/image tree. With None, archives are not extracted.
    build_tree: Callable[[Path], Path] | None = None
    # Most of these archives have no published checksum, so their extracted contents are counted instead.
    domain_count: int = 0
    class_count: int = 0
    image_count: int | None = None


def _build_camera_trap_tree(extracted: Path) -> Path:
    locations = {"38", "43", "46", "100"}
    classes = {"bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel"}
    tree_root = extracted / "tree_root"
    for annotation_path in sorted((extracted / "eccv_18_annotation_files").glob("*_annotations.json")):
        content = json.loads(annotation_path.read_bytes())
        species = {category["id"]: category["name"] for category in content["categories"]}
        images = {image["id"]: image for image in content["images"]}
        for annotation in content["annotations"]:
            image, label = images[annotation["image_id"]], species[annotation["category_id"]]
            if str(image["location"]) in locations and label in classes:
                target = tree_root / f"location_{image['location']}" / label / Path(image["file_name"]).name
                target.parent.mkdir(parents=True, exist_ok=True)
                if not target.exists():
                    target.hardlink_to(extracted / "eccv_18_all_images_sm" / target.name)
    return tree_root


_DRIVE = "https://drive.google.com/uc?id="
_QMUL = "http://www.eecs.qmul.ac.uk/~dl307/project_iccv2017"
_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
_VISDA = "http://csr.bu.edu/ftp/visda/2019/multi-source/"

MNIST = Source(
    "MNIST/raw",
    "http://yann.lecun.com/exdb/mnist/",
    tuple(
        Archive(filename, f"https://ossci-datasets.s3.amazonaws.com/mnist/{filename}", md5)
        for filename, md5 in {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        }.items()
    ),
)
PACS = Source(
    "PACS",
    _QMUL,
    (Archive("PACS.zip", f"{_DRIVE}1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),),
    lambda extracted: extracted / "kfold",
    domain_count=4,
    class_count=7,
    image_count=9_991,
)
VLCS = Source(
    "VLCS",
    _QMUL,
    (Archive("VLCS.tar.gz", f"{_DRIVE}1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"),),
    lambda extracted: extracted / "VLCS",
    domain_count=4,
    class_count=5,
)
OFFICE_HOME = Source(
    "office_home",
    "http://hemanthdv.org/OfficeHome-Dataset/",
    (Archive("office_home.zip", f"{_DRIVE}1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),),
    lambda extracted: extracted / "OfficeHomeDataset_10072016",
    domain_count=4,
    class_count=65,
)
TERRA_INCOGNITA = Source(
    "terra_incognita",
    "http://lila.science/datasets/caltech-camera-traps",
    tuple(Archive(name, _LILA + name) for name in ("eccv_18_all_images_sm.tar.gz", "eccv_18_annotations.tar.gz")),
    _build_camera_trap_tree,
    domain_count=4,
    class_count=10,
)
DOMAIN_NET = Source(
    "domain_net",
    "http://ai.bu.edu/M3SDA/",
    tuple(
        Archive(f"{Path(path).name}.zip", f"{_VISDA}{path}.zip")
        for path in ("groundtruth/clipart", "infograph", "groundtruth/painting", "quickdraw", "real", "sketch")
    ),
    lambda extracted: extracted,
    domain_count=6,
    class_count=345,
)
