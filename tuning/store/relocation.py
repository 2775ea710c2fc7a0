"""Finding a sweep's input files after they were moved together with it."""

from dataclasses import replace
from pathlib import Path

from dgtune.store.manifest import BackboneEntry, DatasetEntry, Manifest


def relocate_inputs(manifest: Manifest, sweep_directory: Path) -> Manifest:
    """Replace stored paths that no longer exist. Fingerprints and digests verify the files when they are used."""
    new_paths: dict[str | None, str | None] = {}

    def relocate[PathText: (str, str | None)](path: PathText) -> PathText:
        if path is None:
            return path
        new_path = new_paths[path] = str(_find_moved_path(Path(path), sweep_directory) or path)
        return new_path

    def relocate_backbone(entry: BackboneEntry) -> BackboneEntry:
        return replace(entry, training=replace(entry.training, weights=relocate(entry.training.weights)))

    def relocate_dataset(entry: DatasetEntry) -> DatasetEntry:
        backbones = {name: relocate_backbone(backbone) for name, backbone in entry.backbones.items()}
        return replace(entry, location=relocate(entry.location), data_dir=relocate(entry.data_dir), backbones=backbones)

    datasets = {name: relocate_dataset(entry) for name, entry in manifest.datasets.items()}
    settings = dict(manifest.settings)
    for name in settings.keys() & {"data_dir", "weights"}:
        settings[name] = new_paths.get(settings[name], settings[name])
    if "dataset" in settings:
        settings["dataset"] = [new_paths.get(location, location) for location in settings["dataset"]]
    return replace(manifest, datasets=datasets, settings=settings)


def _find_moved_path(path: Path, sweep_directory: Path) -> Path | None:
    """The longest trailing part of a missing absolute `path` that exists under an ancestor of `sweep_directory`."""
    if not path.is_absolute() or path.exists():
        return None
    candidates = (
        ancestor.joinpath(*path.parts[start:])
        for start in range(1, len(path.parts))
        for ancestor in (sweep_directory, *sweep_directory.parents)
    )
    # A sweep's default directory, runs/NAME, has the same name as its dataset.
    return next((candidate for candidate in candidates if candidate.exists() and candidate != sweep_directory), None)
