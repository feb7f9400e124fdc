"""Which columns of a Parquet or Arrow file were saved as categories.

Polars tells only of those that hold text. Both formats keep Arrow's schema, which is a FlatBuffer;
the numbers below are the positions of fields in Arrow's Schema.fbs, Message.fbs and File.fbs.
"""

import io
import json
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

_MESSAGE_SCHEMA, _FOOTER_SCHEMA, _SCHEMA_FIELDS, _FIELD_NAME, _FIELD_DICTIONARY = 2, 1, 1, 0, 4


class _Place(NamedTuple):
    """A position in a FlatBuffer."""

    data: bytes
    at: int = 0

    def integer(self, offset: int = 0, size: int = 4) -> int:
        start = self.at + offset
        return int.from_bytes(self.data[start : start + size], "little", signed=size == 4)

    def follow(self, offset: int = 0) -> "_Place":
        return _Place(self.data, self.at + offset + self.integer(offset))

    def offset(self, field: int) -> int:
        """Of a field of the table that starts here; 0 if it is absent."""
        index, entry = -self.integer(), 4 + 2 * field
        return self.integer(index + entry, 2) if entry < self.integer(index, 2) else 0

    def field(self, field: int) -> "_Place":
        return self.follow(self.offset(field))


def _dictionaries(buffer: bytes, schema: int) -> set[str]:
    fields = _Place(buffer).follow().field(schema).field(_SCHEMA_FIELDS)
    columns = (fields.follow(4 + 4 * position) for position in range(fields.integer()))
    names = (column.field(_FIELD_NAME) for column in columns if column.offset(_FIELD_DICTIONARY))
    return {buffer[name.at + 4 : name.at + 4 + name.integer()].decode() for name in names}


def categorical_columns(source: str | bytes, start: bytes) -> set[str]:
    """Of a file that Polars has opened, and whose first bytes are `start`."""
    if start.startswith(b"PAR1"):
        about = pl.read_parquet_metadata(source)
        if "ARROW:schema" in about:
            return _dictionaries(b64decode(about["ARROW:schema"])[8:], _MESSAGE_SCHEMA)
        columns = json.loads(about.get("pandas", "{}")).get("columns", ())  # from fastparquet
        return {str(each["name"]) for each in columns if each["pandas_type"] == "categorical"}
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        if not start.startswith(b"ARROW1"):  # a stream starts with a marker and the schema's length
            return _dictionaries(file.read(_Place(file.read(8)).integer(4)), _MESSAGE_SCHEMA)
        file.seek(-10, 2)  # a file ends with its footer, the footer's length, and ARROW1
        file.seek(-10 - _Place(file.read(4)).integer(), 2)
        return _dictionaries(file.read(), _FOOTER_SCHEMA)


def declared_levels(source: str | bytes, start: bytes, name: str) -> tuple[str, ...]:
    """The order of numeric categories. Parquet does not store it, and only pyarrow can read it."""
    if not start.startswith(b"PAR1"):
        with suppress(ImportError, StopIteration, ValueError):
            import pyarrow as pa

            from betahat._sources.frames.arrow_columns import arrow_column

            with (pa.BufferReader if isinstance(source, bytes) else pa.memory_map)(source) as file:
                is_file = start.startswith(b"ARROW1")
                reader: Any = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
                if reader.schema.field(name).type.ordered:
                    batch = reader.get_batch(0) if is_file else next(reader)
                    return arrow_column(batch[name]).type().levels
    return ()
