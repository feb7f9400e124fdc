"""Delimited text as records, by Python's own reader: slow, but it says where a fault is."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

_RULE = re.compile(r"[-=+:| ]*(---|===)[-=+:| ]*").fullmatch  # a line drawn under a header


class Record(NamedTuple):
    line: int
    cells: list[str]

    def is_blank(self) -> bool:
        if self.cells and self.cells[0][-1:].isalnum():  # as most rows show at once
            return False
        text = "".join(self.cells).strip()
        return not text or (text[0] in "-=+:" and all(_RULE(c) for c in self.cells if c.strip()))

    def filled(self) -> list[str]:
        return list(filter(None, map(str.strip, self.cells)))


class Malformed(Exception):
    """A fault in the text. Its place is filled in by whoever knows the file."""

    def __init__(self, line: int, complaint: str) -> None:
        self.line, self.complaint = line, complaint


def decode(block: bytes, first_line: int) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        raise Malformed(
            first_line + len(block[: error.start + 1].splitlines()) - 1,
            f"is not UTF-8 (it has the byte 0x{block[error.start]:02X}). Name the file's encoding "
            "with encoding=, such as 'cp1252' or 'utf-16'.",
        ) from None


def records(
    text: str, sep: str, first_line: int = 0, edges: tuple[int, ...] = (), strict: bool = False
) -> Iterator[Record]:
    """Every record, blank ones too. `edges` are where aligned columns start."""
    if strict and sep != " " and '" ' in text:
        ends = rf"{re.escape(sep)}\r\n"  # whole cells are matched, to leave their insides alone
        text = re.sub(rf'(?<![^{ends}])( *+"(?:[^"]++|"")*+")(?: +(?![^{ends}]))?', r"\1", text)
    lines: Iterator[str] = io.StringIO(text, newline="")
    if sep == " ":
        lines = (_aligned(line.expandtabs().rstrip(), edges) for line in lines)
    # Only a quote needs the padding before it skipped; other cells stay as they are written.
    padded = sep == " " or f'{sep} "' in text or ('  "' in text and f"{sep}  " in text)
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=padded, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield Record(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        if strict and "limit" in str(error):
            raise Malformed(
                line,
                f"starts a cell of over {csv.field_size_limit():,} characters. If that is not "
                "meant, a quote is never closed or the line breaks were lost.",
            ) from None
        if strict:
            raise Malformed(
                line,
                "has a quote that is never closed, or text after a closing quote. The file may be "
                'cut short; inside quotes, write a quote twice ("").',
            ) from None


def _aligned(line: str, edges: tuple[int, ...]) -> str:
    """A line of aligned columns, with quotes round each, so that cells may be empty or spaced."""
    if not edges or not line or any(line[edge - 1 : edge].strip() for edge in edges):
        return line.lstrip()
    cells = (line[a:b].strip() for a, b in zip((0, *edges), (*edges, None), strict=True))
    return " ".join(f'"{cell}"' for cell in cells)


def column_edges(lines: list[str]) -> tuple[int, ...]:
    """Where the aligned columns of a header and its rows start, the first excepted."""
    lines = [line.expandtabs().rstrip() for line in lines]
    width = max(map(len, lines))
    used = "".join(
        "#" if "".join(column).strip() else " "
        for column in zip(*(line.ljust(width) for line in lines), strict=True)
    )
    runs = [slice(*run.span()) for run in re.finditer("#+", used)]
    worded = [
        any(character.isalpha() for line in lines[1:] for character in line[run]) for run in runs
    ]
    edges = {run.start for run in runs[1:]}
    for at, run in enumerate(runs):
        # Words with no name above them belong to the column of words beside them.
        if worded[at] and not lines[0][run].strip() and at:
            before, after = worded[at - 1], any(worded[at + 1 : at + 2])
            if before != after:
                edges.discard(runs[at + after].start)
    return tuple(sorted(edges))
