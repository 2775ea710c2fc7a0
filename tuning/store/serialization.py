"""Reading and writing a sweep's manifest, trial records and baselines."""

import msgspec

from dgtune.store import schema
from dgtune.store.manifest import Manifest, get_split_path
from dgtune.store.manifest_codec import decode_manifest, encode_manifest
from dgtune.store.migrations import migrate_events, migrate_manifest
from dgtune.store.record_codec import decode_evaluation, decode_record, encode_evaluation, encode_record
from dgtune.store.records import BaselineRecord, TrialRecord
from dgtune.store.relocation import relocate_inputs
from dgtune.store.storage import Storage
from dgtune.utils.errors import InputError
from dgtune.utils.names import slugify

MANIFEST_FILE = "sweep.json"


class _Header(msgspec.Struct):
    # The start event of a format-1 record has no version.
    format: int = 1


_header_decoder = msgspec.json.Decoder(_Header)
_event_decoder = msgspec.json.Decoder(schema.Event)
_encoder = msgspec.json.Encoder()
_DECODE_ERRORS = msgspec.DecodeError, KeyError, TypeError, AttributeError


def read_manifest(storage: Storage) -> Manifest | None:
    if (content := storage.read(MANIFEST_FILE)) is None:
        return None
    try:
        document = msgspec.json.decode(content)
        if _read_version(content, storage.describe(MANIFEST_FILE)) == 1:
            document = migrate_manifest(document)
        manifest = decode_manifest(msgspec.convert(document, schema.Manifest))
    except _DECODE_ERRORS as error:
        raise InputError(f"{storage.describe(MANIFEST_FILE)} is damaged, or not from dgtune: {error}") from None
    return manifest if storage.local_directory is None else relocate_inputs(manifest, storage.local_directory)


def write_manifest(storage: Storage, manifest: Manifest) -> None:
    storage.write(MANIFEST_FILE, msgspec.json.format(_encoder.encode(encode_manifest(manifest))) + b"\n")


def serialize_record(record: TrialRecord) -> bytes:
    """The content of the record's file. Object stores cannot append, so each write replaces the whole file."""
    return _encoder.encode_lines(encode_record(record))


def read_record(storage: Storage, manifest: Manifest, name: str) -> TrialRecord | None:
    content = storage.read(name) or b""
    # A last line without a line break is truncated. Its checkpoint is computed again.
    content = content[: content.rfind(b"\n") + 1]
    if not content:
        return None
    try:
        if _read_version(content[: content.index(b"\n")], name) == schema.FORMAT_VERSION:
            return decode_record(_event_decoder.decode_lines(content))
        events = migrate_events(msgspec.json.Decoder().decode_lines(content), _get_format_1_backbones(manifest))
        return decode_record(msgspec.convert(events, list[schema.Event]))
    except _DECODE_ERRORS as error:
        raise InputError(f"{storage.describe(name)} is damaged ({error}). Delete it to run that trial again.") from None


def read_records(storage: Storage, manifest: Manifest) -> list[TrialRecord]:
    """The records of the manifest's cells."""
    names = _list_documents(storage, "trials", ".jsonl")
    records = storage.map_files(lambda name: read_record(storage, manifest, name), names)
    return [record for record in records if record is not None and record.key.cell in manifest.budgets_by_cell]


def write_baseline(storage: Storage, baseline: BaselineRecord) -> None:
    stored = schema.Baseline(
        schema.FORMAT_VERSION,
        baseline.dataset,
        baseline.backbone,
        baseline.test_domain,
        baseline.seed,
        baseline.name,
        encode_evaluation(baseline.evaluation),
    )
    directory = f"baselines/{slugify(baseline.dataset)}/{get_split_path(baseline.test_domain, baseline.seed)}"
    suffix = "" if baseline.backbone is None else f"-{slugify(baseline.backbone)}"
    storage.write(f"{directory}/{baseline.name}{suffix}.json", _encoder.encode(stored) + b"\n")


def read_baselines(storage: Storage) -> list[BaselineRecord]:
    def read(name: str) -> BaselineRecord:
        try:
            stored = msgspec.json.decode(storage.read(name) or b"", type=schema.Baseline)
        except msgspec.DecodeError as error:
            raise InputError(f"{storage.describe(name)} is damaged ({error}). Delete it to recompute it.") from None
        evaluation = decode_evaluation(stored.evaluation)
        return BaselineRecord(stored.dataset, stored.backbone, stored.test_domain, stored.seed, stored.name, evaluation)

    return storage.map_files(read, _list_documents(storage, "baselines", ".json"))


def _list_documents(storage: Storage, directory: str, suffix: str) -> list[str]:
    # Hidden files are temporary, or metadata that macOS adds to a copy.
    return [name for name in storage.list_files(directory) if name.endswith(suffix) and "/." not in name]


def _read_version(content: bytes, name: str) -> int:
    if (version := _header_decoder.decode(content).format) > schema.FORMAT_VERSION:
        raise InputError(
            f"{name} has format {version}, from a newer dgtune. This one reads up to {schema.FORMAT_VERSION}."
        )
    return version


def _get_format_1_backbones(manifest: Manifest) -> dict[str, str]:
    return {
        dataset: backbone
        for dataset, entry in manifest.datasets.items()
        for backbone, backbone_entry in entry.backbones.items()
        if not backbone_entry.directory
    }
