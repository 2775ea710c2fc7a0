import json
import shutil
from dataclasses import fields

import pytest
from helpers import ROOT, read_results, write_sweep

from dgtune.data.columns import ColumnSelection
from dgtune.models import results
from dgtune.models.config import TrainingConfig
from dgtune.store import schema
from dgtune.store.serialization import read_record, serialize_record, write_manifest
from dgtune.store.sweep import open_sweep
from dgtune.utils.errors import InputError

FIRST_RECORD = "trials/toy/mlp/ERM/a/seed0/0.jsonl"


@pytest.mark.parametrize(
    ("memory_type", "stored_type"),
    [
        (TrainingConfig, schema.Training),
        (ColumnSelection, schema.Columns),
        (results.ClassificationMetrics, schema.Metrics),
        (results.DomainMetrics, schema.DomainMetrics),
        (results.ValidationMetrics, schema.ValidationMetrics),
        (results.TestMetrics, schema.TestMetrics),
        (results.Diagnostics, schema.Diagnostics),
    ],
)
def test_types_that_are_converted_by_position_declare_their_fields_in_the_stored_order(memory_type, stored_type):
    """After renaming an in-memory field, map its new name to the stored key here."""
    assert tuple(field.name for field in fields(memory_type)) == stored_type.__struct_fields__


def test_a_record_truncated_at_any_byte_keeps_its_complete_lines(tmp_path):
    sweep = open_sweep(write_sweep(tmp_path))
    content, record = sweep.storage.read(FIRST_RECORD), read_record(sweep.storage, sweep.manifest, FIRST_RECORD)
    assert serialize_record(record) == content
    for length in range(0, len(content), 23):
        (tmp_path / FIRST_RECORD).write_bytes(content[:length])
        truncated, line_count = read_record(sweep.storage, sweep.manifest, FIRST_RECORD), content[:length].count(b"\n")
        if line_count == 0:
            assert truncated is None
        else:
            assert (truncated.events, truncated.state) == (record.events[: line_count - 1], "unfinished")


def test_a_damaged_record_is_named(tmp_path):
    path = write_sweep(tmp_path) / FIRST_RECORD
    path.write_text(path.read_text().replace('"step":2', '"step":??', 1))
    with pytest.raises(InputError, match=r"0\.jsonl is damaged"):
        open_sweep(tmp_path)


def test_hidden_files_beside_records_are_ignored(tmp_path):
    expected = read_results(write_sweep(tmp_path))
    (tmp_path / FIRST_RECORD).with_name("._0.jsonl").write_bytes(b"\0\5\n")
    assert read_results(tmp_path) == expected


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 3}', "newer dgtune"), ("{}", "damaged"), ("[", "damaged")]
)
def test_an_unreadable_manifest_is_refused(tmp_path, content, message):
    (tmp_path / "sweep.json").write_text(content)
    with pytest.raises(InputError, match=message):
        open_sweep(tmp_path)


def test_a_migrated_sweep_keeps_every_value_and_reads_the_same_in_format_2(tmp_path):
    out = shutil.copytree(ROOT / "tests/stored/format-1/sweep", tmp_path / "sweep")
    sweep = open_sweep(out)
    record = sweep.get_all_records()[0]
    path = out / sweep.manifest.get_trial_files(record.key).record
    plain, averaged = json.loads(path.read_text().splitlines()[1])["evaluations"]
    for stored, evaluation, variant in zip(
        (plain, averaged), record.events[0].evaluations, ("plain", "averaged"), strict=True
    ):
        assert (evaluation.validation.variant, evaluation.validation.mmd) == (variant, stored["seen"]["mmd"])
        assert {key: getattr(evaluation.test, key) for key in stored["unseen"]} == stored["unseen"]
        domain = stored["seen"]["domains"]["a"]
        assert {key: getattr(evaluation.validation.domains["a"], key) for key in domain} == domain
    write_manifest(sweep.storage, sweep.manifest)
    path.write_bytes(serialize_record(record))
    reopened = open_sweep(out)
    assert json.loads((out / "sweep.json").read_text())["format"] == 2
    assert (reopened.manifest, reopened.get_all_records()) == (sweep.manifest, sweep.get_all_records())
