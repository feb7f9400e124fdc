"""The entries of a model file that say which files its rows came from."""

from typing import Any

from betahat._design.provenance import FileRecord
from betahat._store.values import Field


def record_value(record: FileRecord) -> dict[str, Any]:
    saved = "name", "size", "rows", "used", "digest", "reading", "balance", "marks", "opening"
    group = [{"column": column, "level": level} for column, level in record.group]
    return {key: getattr(record, key) for key in saved} | {"group": group}


def read_record(field: Field) -> FileRecord:
    """A record of format 1 lacks `marks`, `group` and `opening`."""
    rows, used, size = (field[key].whole() for key in ("rows", "used", "size"))
    name, digest, reading = (field[key].text() for key in ("name", "digest", "reading"))
    marks, opening = (field[key].text() if field[key] else "" for key in ("marks", "opening"))
    group = tuple((key["column"].text(), key["level"].text()) for key in field["group"] or ())
    balance = field["balance"].number()
    return FileRecord(name, rows, used, size, digest, reading, balance, marks, group, opening)
