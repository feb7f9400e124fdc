"""Opening the lines that `skip=` and `table=` choose."""

import re
from collections.abc import Callable
from itertools import count, islice

from betahat._errors import BetahatError, listing
from betahat._sources.files.options import File
from betahat._sources.text.blocks import line_count
from betahat._sources.text.extent import comments, next_table
from betahat._sources.text.shape import looks_like_data
from betahat._sources.text.text_file import TextFile


def chosen_lines(opened: Callable[[slice], TextFile], options: File) -> slice:
    """The lines, from 0, of the table together with its title.

    Each table is found in the same way as the first, by skipping the lines above it.
    """
    start, wanted, places = options.skip or 0, str(options.table).casefold(), []
    if options.table is None:
        return slice(start, None)
    for number in count():
        text = opened(slice(start, None))
        above = b"\n".join(text.head.splitlines()[: text.layout.body_line]).decode(errors="replace")
        if not number:  # Paragraphs of sentences at the top speak of all the tables.
            parts = re.split(r"\n[\s,;]*\n", above)
            above = " ".join(part for part in parts if not part.rstrip(' \t,;"').endswith("."))
        stop, has_more = _end(text)
        if int(wanted) == number if wanted.isdecimal() else wanted in above.casefold():
            return slice(start, stop and start + stop)
        places.append(f"{number} at {text.line_word} {start + text.layout.body_line + 1}")
        if not (stop and has_more):
            break
        start += stop
    raise BetahatError(
        f"There is no table {options.table!r} in {text.title}, whose tables start as follows: "
        f"{listing(places, most=12)}. Give table= one of these numbers, or words from a title."
    )


def _end(text: TextFile) -> tuple[int | None, bool]:
    """The number of lines down to the end of the first table, and whether data follow it."""
    line, blocks = text.layout.body_line, text.look_ahead()
    for block in blocks:
        if (at := next_table(text, block, set(comments(text, block, line + 1)), True)) is not None:
            below = b"".join([*block.splitlines(keepends=True)[at:], *islice(blocks, 1)])
            return line + at, any(
                looks_like_data(row) or (not row.is_blank() and text.shape.fit(row) == "fits")
                for row in text.loose_records(below)
            )
        line += line_count(block)
    return None, False
