"""Creation, repair and relocation of a sweep's embedded SQLite database."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from dgtune.data.cache import get_cached_file
from dgtune.tracking.address import ARTIFACT_DIRECTORY_NAME, TrackingAddress, format_sqlite_uri
from dgtune.tracking.client import create_client

_BUSY_TIMEOUT_SECONDS = 30
_REQUIRED_TABLES = {"experiments", "experiment_tags", "runs", "tags", "params", "metrics", "latest_metrics"}
# The (table, column) pairs in which MLflow stores absolute artifact URIs.
_ARTIFACT_URI_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare_database(path: Path, notify: Callable[[str], object]) -> None:
    """Make `path` an intact MLflow database whose artifacts lie beside it. The caller holds the tracking lease."""
    error = _get_integrity_error(path) if path.exists() else None
    if error is not None:
        backup_path = path.with_name(f"{path.name}.corrupt-{time.time_ns() // 1_000_000}")
        shutil.copyfile(path, backup_path)
        notify(
            f"{path} is corrupt ({error}). It was saved as {backup_path.name}, and is being rebuilt from the "
            "records. Register any models again with `dgtune export --register`."
        )
    if error is not None or not path.exists():
        # MLflow's schema migrations take a CPU-second, so they run once for each MLflow version.
        template_path = get_cached_file(f"mlflow-{version('mlflow')}-schema.db", _write_empty_database)
        # SQLite would apply a remaining journal to the new database.
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file is overwritten in place, because MLflow's connection pool may have it open.
        shutil.copyfile(template_path, path)
    with closing(_connect(path)) as connection, connection:
        _relocate_artifacts(connection, path.with_name(ARTIFACT_DIRECTORY_NAME).as_uri())


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)


def _get_integrity_error(path: Path) -> str | None:
    try:
        with closing(_connect(path)) as connection:
            (result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    except sqlite3.OperationalError:
        # A lock, a permission or a full disk is not corruption.
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        return str(error)
    if result != "ok":
        return result.splitlines()[-1]
    return None if tables >= _REQUIRED_TABLES else "MLflow's tables are missing"


def _write_empty_database(path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory) / "mlflow.db"
        create_client(TrackingAddress(format_sqlite_uri(database), None, database)).search_experiments()
        with closing(_connect(database)) as connection, connection:
            # MLflow puts the default experiment under the working directory. Relocation replaces this placeholder.
            connection.execute("UPDATE experiments SET artifact_location = ?", (f"file:///{ARTIFACT_DIRECTORY_NAME}",))
        shutil.copyfile(database, path)


def _relocate_artifacts(connection: sqlite3.Connection, artifact_uri: str) -> None:
    """Rewrite the artifact URIs of a database that was moved or copied with its sweep."""
    old_uris = connection.execute(
        "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location GLOB ? AND artifact_location != ?",
        (f"file:*/{ARTIFACT_DIRECTORY_NAME}", artifact_uri),
    ).fetchall()
    for (old_uri,) in old_uris:
        for table, column in _ARTIFACT_URI_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old_uri, "new": artifact_uri},
            )
