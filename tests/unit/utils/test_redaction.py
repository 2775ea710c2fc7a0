import pytest

from dgtune.utils.redaction import redact


@pytest.mark.parametrize(
    "uri",
    [
        "s3://KEY:hunter2@bucket/sweep?region=x",
        "s3://KEY:hun/ter2+hunter2@bucket/sweep",
        "postgresql://me:p@hunter2@db:5432/mlflow",
        "https://hunter2@host/",
        "postgresql://db/mlflow?password=hunter2&sslmode=require",
    ],
)
def test_credentials_are_redacted(uri):
    assert "hunter2" not in redact(f"Cannot open '{uri}': refused")


def test_text_without_credentials_is_unchanged():
    assert redact("http://host:5000/path and me@example.org") == "http://host:5000/path and me@example.org"
