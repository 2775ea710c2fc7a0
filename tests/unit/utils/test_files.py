import pytest

from dgtune.utils.files import write_atomically


def test_a_failed_write_keeps_the_old_content_and_leaves_no_temporary_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError), write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise RuntimeError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert path.read_text() == "new" and list(tmp_path.iterdir()) == [path]
