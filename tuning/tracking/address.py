"""The location of a sweep's MLflow runs, and the settings of MLflow's client. This module does not import MLflow."""

import ipaddress
import os
import urllib.error
import urllib.request
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from dgtune.data.cache import get_cache_directory
from dgtune.store.sweep import Sweep
from dgtune.utils.errors import DgtuneError
from dgtune.utils.redaction import redact

ARTIFACT_DIRECTORY_NAME = "mlflow-artifacts"
_DATABASE_FILE = "mlflow.db"
_SQLITE_PREFIX = "sqlite:///"
_DATABASE_DIALECTS = ("sqlite", "postgresql", "mysql", "mssql")
_PROBE_TIMEOUT_SECONDS = 2
_MAX_CAUSE_LENGTH = 300

# MLflow reads some of these at import. Values that are already in the environment take precedence.
MLFLOW_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # Retry 429 and 503 responses for about 30 s. With MLflow's defaults, a dead server blocks a call for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "5",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}


def apply_mlflow_switches() -> None:
    for name, value in MLFLOW_SWITCHES.items():
        os.environ.setdefault(name, value)


@dataclass(frozen=True)
class TrackingAddress:
    uri: str
    # The artifact location of a new experiment. It is set only for SQLite, whose artifacts lie beside the database.
    artifact_directory: Path | None = None
    # Set if `uri` is the sweep's own database, which dgtune creates, relocates and rebuilds.
    embedded_database: Path | None = None

    def __str__(self) -> str:
        return redact(self.uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_database(self) -> bool:
        return self.uri.startswith(_DATABASE_DIALECTS)

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.uri).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def base_url(self) -> str:
        """The server's URL without credentials."""
        parts = urlsplit(self.uri)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")

    def accepts_artifacts(self, artifact_uri: str) -> bool:
        """A remote database has no artifact store of its own, and MLflow's default is ./mlruns on this machine."""
        is_remote_database = self.is_database and self.artifact_directory is None
        return not (is_remote_database and artifact_uri.startswith(("/", "mlflow-artifacts:")))

    def exempt_from_proxy(self) -> None:
        """Add a loopback server to `no_proxy`, the only proxy setting that MLflow's client exposes."""
        if self.is_server and self.is_loopback:
            hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
            host = urlsplit(self.uri).hostname or ""
            if host not in hosts and "*" not in hosts:
                os.environ["no_proxy"] = ",".join(filter(None, [*hosts, host]))

    def get_connection_error(self) -> str | None:
        """Probe the server's health endpoint. Return None if it responds, or if the address is not a server."""
        if not self.is_server:
            return None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if self.is_loopback else None))
        try:
            opener.open(f"{self.base_url}/health", timeout=_PROBE_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            # MLflow's client retries a 503.
            return str(error) if error.code >= 500 and error.code != HTTPStatus.SERVICE_UNAVAILABLE else None
        except OSError as error:
            # MLflow's client has its own certificate settings.
            return None if "CERTIFICATE" in str(error) else str(getattr(error, "reason", error))
        return None

    def check_connection(self) -> None:
        if error := self.get_connection_error():
            raise TrackingError.from_cause(self, f"the server does not answer ({error})")


class TrackingError(DgtuneError):
    @classmethod
    def from_cause(cls, address: TrackingAddress, cause: object) -> TrackingError:
        summary = " ".join(redact(cause).split())[:_MAX_CAUSE_LENGTH]
        return cls(f"MLflow at {address} is not being updated: {summary}")


def format_sqlite_uri(database: Path) -> str:
    """SQLAlchemy percent-decodes the path, and parses an unescaped `?` as the start of the query."""
    return _SQLITE_PREFIX + quote(str(database))


def get_tracking_address(sweep: Sweep) -> TrackingAddress:
    """Return the address in MLFLOW_TRACKING_URI, or else that of the sweep's embedded database."""
    # SQLite cannot open a file in an object store, so such a sweep's database is in the local cache.
    directory = sweep.storage.local_directory or get_cache_directory().absolute() / "mlflow" / sweep.manifest.id
    embedded_database = directory / _DATABASE_FILE
    uri = os.environ.get("MLFLOW_TRACKING_URI") or format_sqlite_uri(embedded_database)
    if not uri.startswith(_SQLITE_PREFIX):
        return TrackingAddress(uri)
    path, separator, query = uri.removeprefix(_SQLITE_PREFIX).partition("?")
    database = Path(unquote(path)).absolute()
    return TrackingAddress(
        format_sqlite_uri(database) + separator + query,
        database.with_name(ARTIFACT_DIRECTORY_NAME),
        database if database == embedded_database else None,
    )
