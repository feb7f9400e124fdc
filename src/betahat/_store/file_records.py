"""The entries of a model file that say which files its rows came from."""

from typing import Any

from betahat._design.provenance import FileRecord
from betahat._store.values import Field


def record_value(record: FileRecord) -> dict[str, Any]:
    saved = "name", "size", "rows", "used", "digest", "reading", "balance"
    return {key: getattr(record, key) for key in saved}


def read_record(field: Field) -> FileRecord:
    rows, used, size = (field[key].whole() for key in ("rows", "used", "size"))
    name, digest, reading = (field[key].text() for key in ("name", "digest", "reading"))
    return FileRecord(name, rows, used, size, digest, reading, field["balance"].number())
