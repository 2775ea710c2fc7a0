"""Reads a `domain/class/image` tree. A level of train/val/test directories above the class is merged."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset
from dgtune.data.listing import format_skipped_files, list_images
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.grouping import group_by
from dgtune.utils.names import casefold_name

# The names of the directories from the root to an image.
type Directory = tuple[str, ...]

_SPLIT_NAME = re.compile(
    r"(train(ing|val)?|val(id|idate|idation)?|crossval|test(ing)?)([ _-]?(set|data|dataset|images|split|\d{4}))?"
)
# These are also plausible domain names, so they count only beside a name that matches _SPLIT_NAME.
_AMBIGUOUS_SPLIT_NAME = re.compile(r"dev|eval(uation)?|h[oe]ld[ _-]?out|(test|val)[ _-]?\d")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?)(?![a-z])")
_FORMAT_2_SUFFIXES = (".jpe", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".j2c", ".jpx", ".jpf")
_LAYOUTS = "domain/class/image, domain/split/class/image or split/domain/class/image"
_REMEDY = f"Use the layout {_LAYOUTS}, or list the files in a manifest with the columns path, label and domain."


def read_image_directory(root: Path, require_domain: bool = True) -> Dataset:
    """With `require_domain=False`, a `class/image` tree is read as the single domain "all"."""
    directories, skipped = _list_image_directories(root)
    split_directories, errors = _find_split_directories(root, set(directories.values()))
    merged_directories = {
        directory: tuple(name for depth, name in enumerate(directory, 1) if directory[:depth] not in split_directories)
        for directory in set(directories.values())
    }
    if not require_domain and all(len(names) == 1 for names in merged_directories.values()):
        merged_directories = {directory: (DEFAULT_DOMAIN, *names) for directory, names in merged_directories.items()}
    paths = list(directories)
    unlabeled_paths = [path for path in paths if len(merged_directories[directories[path]]) < 2]
    split_summary = _format_split_directories(split_directories)
    if unlabeled_paths:
        explanation = f" {split_summary} are splits, not domains or classes." if split_directories else ""
        raise InputError(
            f"{len(unlabeled_paths):,} images in {root} lack a domain or class directory.{explanation} {_REMEDY}"
            f"{format_bullet_list(unlabeled_paths, 5)}"
        )
    if not paths:
        details = f"\n{format_skipped_files(skipped)}" if skipped else ""
        raise InputError(f"{root} has no images in the layout domain/class/image.{details}")
    errors = errors[:1] or _find_split_name_errors(root, merged_directories.values())
    domains, labels = ([merged_directories[directories[path]][level] for path in paths] for level in (0, 1))
    warning = f"{split_summary} in {root} are merged. Each domain is split again for validation."
    dataset = Dataset.from_files(paths, labels, domains)
    return replace(
        dataset,
        skipped=skipped,
        errors=(*dataset.errors, *errors),
        warnings=(*dataset.warnings, *([warning] if split_directories else [])),
    )


def read_format_1_directory(root: Path) -> Dataset | None:
    """Read `root` as a format-1 sweep did: with fewer image types, and with split directories as domains or classes."""
    directories, skipped = _list_image_directories(root)
    paths: list[str] = []
    for path, directory in directories.items():
        (paths if len(directory) > 1 and not path.lower().endswith(_FORMAT_2_SUFFIXES) else skipped).append(path)
    if not paths:
        return None
    split_directories, _ = _find_split_directories(root, set(directories.values()))
    domains, labels = ([directories[path][level] for path in paths] for level in (0, 1))
    dataset = Dataset.from_files(paths, labels, domains)
    warning = (
        f"{_format_split_directories(split_directories)} in {root} are splits, but this sweep began with them as "
        "domains or classes, so its results are invalid. Start a new sweep with another --out."
    )
    return replace(dataset, skipped=skipped, warnings=(*dataset.warnings, *([warning] if split_directories else [])))


def _list_image_directories(root: Path) -> tuple[dict[str, Directory], list[str]]:
    """Map each image to its directory, and list the other files. An image directly in `root` is skipped."""
    paths, skipped = list_images(root)
    prefix_length = len(os.path.join(root, ""))  # noqa: PTH118
    directories = {}
    for path in paths:
        if directory := tuple(path[prefix_length:].split(os.sep)[:-1]):  # noqa: PTH206
            directories[path] = directory
        else:
            skipped.append(path)
    return directories, skipped


def _find_split_directories(root: Path, directories: Collection[Directory]) -> tuple[set[Directory], list[str]]:
    """Find the split directories at the first two levels, and an error for each level that also has other names."""
    children: dict[Directory, set[str]] = defaultdict(set)
    for directory in directories:
        for depth, name in enumerate(directory[:3]):
            children[directory[:depth]].add(name)
    split_directories, errors = set(), []
    for parent, names in sorted(children.items()):
        split_names = _select_split_names(names)
        if len(parent) > 1 or not split_names:
            continue
        # A lone `train` that holds images directly is a class, such as the vehicle.
        if split_names == names and (len(names) > 1 or not parent or (*parent, *names) not in directories):
            split_directories |= {(*parent, name) for name in names}
        elif len(split_names) > 1:
            errors.append(
                f"Level {len(parent) + 1} of {root} mixes the splits {_format_names(split_names)} with "
                f"{_format_names(names - split_names)}, in {root.joinpath(*parent)}. {_REMEDY}"
            )
    return split_directories, errors


def _find_split_name_errors(root: Path, directories: Collection[Directory]) -> list[str]:
    """Find split names that remain as domains or classes. One class may have such a name, as `train` in DomainNet."""
    domains, classes = ({names[level] for names in directories} for level in (0, 1))
    errors = []
    if split_names := _select_split_names(domains):
        errors.append(f"The domain level of {root} has the split {_format_names(split_names)}. {_REMEDY}")
    split_names = _select_split_names(classes)
    contains_classes = any(names[1] in split_names and classes.intersection(names[2:3]) for names in directories)
    if len(split_names) > 1 or split_names == classes or contains_classes:
        errors.append(f"The class level of {root} has the split {_format_names(split_names)}. {_REMEDY}")
    return errors


def _select_split_names(names: Collection[str]) -> set[str]:
    split_names = {name for name in names if _SPLIT_NAME.fullmatch(casefold_name(name))}
    # Names that differ only in a split word, such as `seg_train` and `seg_test`.
    for group in group_by(names, lambda name: _SPLIT_WORD.sub("/", casefold_name(name))).values():
        if len(set(map(casefold_name, group))) > 1:
            split_names.update(group)
    return split_names and split_names | {
        name for name in names if _AMBIGUOUS_SPLIT_NAME.fullmatch(casefold_name(name))
    }


def _format_split_directories(split_directories: Collection[Directory]) -> str:
    levels = " and ".join(map(str, sorted({len(directory) for directory in split_directories})))
    return f"The directories {_format_names({directory[-1] for directory in split_directories})} at level {levels}"


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10]))
