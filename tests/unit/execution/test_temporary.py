import shutil

from dgtune.execution.temporary import create_temporary_directory, delete_abandoned_directories


def test_only_directories_without_a_live_owner_are_deleted(tmp_path):
    (tmp_path / "dgtune-unrelated").mkdir()
    with create_temporary_directory() as live:
        # A copy has the files of a killed process: the marker, and a lock that nobody holds.
        shutil.copytree(live, tmp_path / live.name)
        delete_abandoned_directories(tmp_path)
        with create_temporary_directory():
            assert live.exists()
    assert {path.name for path in tmp_path.iterdir()} == {"dgtune-unrelated"} and not live.exists()
