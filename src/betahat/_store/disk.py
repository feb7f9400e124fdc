"""Documents to and from files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from betahat import _limits
from betahat._design.provenance import UNNAMED, FileRecord, ModelFile
from betahat._design.statistics import SufficientStatistics
from betahat._errors import BetahatError
from betahat._files import PathLike, atomic_path, locked, real_path, require_not_input
from betahat._sources.files.paths import is_table_name
from betahat._store.reading import damaged, foreign, from_document
from betahat._store.writing import FORMAT, State, to_document

_HEAD = 1 << 24  # bytes; a longer file must name its format within these
_as_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
_CHECKSUM = re.compile(rb'"checksum":\s*"(\w+)"')
_OTHER_FORMATS = re.compile(
    r"\.(csv|[tp]sv|tab|parquet|pq|arrows?|ipc|feather|orc|avro|xl[st][xmb]?|ods|numbers|dta|ster"
    r"|z?sav|por|sas7bdat|xpt|db|sqlite3?|duckdb|jsonl|ndjson"  # tables
    r"|pdf|docx?|pptx?|od[tp]|rtf|(la)?tex|md|markdown|rst|x?html?|xml|ya?ml|toml"  # documents
    r"|png|jpe?g|gif|bmp|tiff?|webp|svgz?|e?ps"  # pictures
    r"|p|pc?kl|pickle|joblib|dill|np[yz]|mat|h5|hdf5?|rds|rda|rdata|onnx|pmml|pth?|skops"  # objects
    r"|zip|gz|bz2|xz|zst|7z|tar|tgz)",  # archives
    re.IGNORECASE,
)


def _unnamed_rows(statistics: SufficientStatistics) -> tuple[FileRecord, ...]:
    """Rows that came from no file get a record too, so that this model is merged only once."""
    rest = statistics.rows - sum(record.used for record in statistics.files if record.digest)
    if rest <= 0:
        return ()
    _, mean, cross = statistics.summary.numeric
    levels = statistics.summary.levels and sorted(statistics.summary.levels.keys)
    digest = sha256(mean.hi.tobytes() + cross.hi.tobytes() + ascii(levels).encode()).hexdigest()
    return (FileRecord(UNNAMED, rest, rest, 0, digest[:32]),)


def _pieces(members: dict[str, Any], indent: str = "") -> Iterator[str]:
    """JSON with a line for each member of an object, and lists kept on one line."""
    for position, (key, member) in enumerate(members.items()):
        yield f'{"," if position else "{"}\n{indent}  "{key}": '
        if isinstance(member, dict):
            yield from _pieces(member, indent + "  ")
        else:
            yield _as_json(member)
    yield f"\n{indent}}}"


def _require_size(size: int, items: int, title: str) -> None:
    if size > _limits.MODEL_BYTES or items > _limits.MODEL_ITEMS:
        raise BetahatError(
            f"{title} is too large: the limit for a model file is {_limits.MODEL_BYTES >> 20:,} "
            f"MiB and {_limits.MODEL_ITEMS:,} JSON values."
        )


def _items(content: bytes) -> int:
    """At least as many as its JSON values, each of which takes far more memory than text."""
    return sum(map(content.count, b",[{")) if len(content) > _limits.MODEL_ITEMS else 0


def _require_unchanged(origin: ModelFile, path: PathLike) -> None:
    if not origin.path.is_file():
        return
    with origin.path.open("rb") as file:
        found = _CHECKSUM.search(file.read(1 << 12))
    if found and found[1].decode() != origin.checksum:
        raise BetahatError(
            f"{path} has changed since this model was loaded from it, and saving would lose that "
            "change. Load it again and repeat the update, or save under another name."
        )


def _require_no_table(target: Path, path: PathLike) -> None:
    """`--save *.csv`, or a forgotten name, would otherwise put a model in place of data."""
    if is_table_name(target.name) and target.is_file():
        with suppress(OSError), target.open("rb") as file:
            if (start := file.read(1 << 12)) and FORMAT.encode() not in start:
                raise BetahatError(
                    f"{path} holds a table, which would be lost. Name the model something like "
                    "model.json."
                )


def require_model_name(path: PathLike) -> None:
    """Refuse a name under which other programs would fail to open the model."""
    if _OTHER_FORMATS.fullmatch(suffix := Path(path).suffix):
        raise BetahatError(
            f"A model is saved as JSON, not as a {suffix} file: end its name in .json. For a table "
            "of the coefficients use fit.table(), and for a page to read, fit.report() (--report)."
        )


def save(state: State, path: PathLike) -> None:
    statistics, target = state.blocks[0].model.statistics, real_path(path)
    require_not_input(path, (record.title for record in statistics.files if record.size))
    _require_no_table(target, path)
    require_model_name(path)
    document = to_document(state, _unnamed_rows(statistics))
    # A lone surrogate becomes the escape that JSON has for it.
    content = "".join([*_pieces(document), "\n"]).encode(errors="backslashreplace")
    _require_size(len(content), _items(content), "The model")
    origins = [origin for origin in statistics.model_files if origin.path == target]
    with locked(path):
        with atomic_path(path) as draft:
            for origin in origins:
                if origin.rows != statistics.rows_read:  # saving it as it was loaded is a rollback
                    _require_unchanged(origin, path)
            draft.write_bytes(content)
        for origin in origins:
            origin.checksum = document["checksum"]


def _content(path: PathLike, title: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            head = file.read(_HEAD)
            if FORMAT.encode() not in head:
                is_start = b'{\n  "format": "betahat model'.startswith(head)
                raise damaged(title, "it is empty or cut short") if is_start else foreign(title)
            if len(head) < _HEAD:
                return head
            _require_size(Path(path).expanduser().stat().st_size, 0, title)
            return head + file.read(_limits.MODEL_BYTES)
    except OSError as error:
        raise BetahatError(f"Could not read the model file {title}: {error.strerror}.") from None


def _parsed(content: bytes, title: str) -> Any:
    _require_size(len(content), _items(content), title)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise damaged(title, f"it is cut short, or not valid JSON ({error})") from None


def read(path: PathLike) -> State:
    target, title = real_path(path), str(path)
    return from_document(_parsed(_content(path, title), title), title, target)
