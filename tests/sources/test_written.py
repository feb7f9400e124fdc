"""Lines that are copied whole give what their cells would, written one by one."""

import pytest

from betahat._report.table_files import write_tables
from betahat._sources import file, open_source
from betahat._sources.chunk import Request

pytestmark = pytest.mark.usefixtures("every_reader")

ROWS = "".join(f"{at}.50,-{at}e1,00{at}a\n" for at in range(200))
COPIED = ["1,NA,\n", "1,2, padded \r\n", "1,-1.5,-2\n"]
REWRITTEN = ["1,2,=1+1\n", "1,-1+A1,a\n", "1,@,a\n", '1,2,"a"\n', '1,2,"a,\nb"\n', "\n"]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("line", COPIED + REWRITTEN)
def test_lines_are_written_as_their_cells_are(write, tmp_path, line, suffix):
    source = open_source(file(write("x,=y,id\n" + ROWS + line + ROWS), na=["NA", "@"]), ["x"])
    outputs = []
    for as_lines in False, True:
        pairs = source.with_cells(Request(("x",), (), 30), as_lines)
        write_tables((cells for _, cells in pairs), path := tmp_path / f"out.{suffix}", ["x"])
        outputs.append(path.read_text())
    assert outputs[0] == outputs[1]
    assert ("'" in outputs[1].partition("\n")[2]) == (line in REWRITTEN[:3])


def test_a_long_file_without_quotes_is_not_split(write, small_blocks):
    source = open_source(write("x,y,id\n" + ROWS), ["x"])
    found = [lines.unsplit(",") for _, lines in source.with_cells(Request(("x",)), True)]
    assert [line for lines, _ in found for line in lines] == ROWS.splitlines()
    assert {len(words) for _, words in found} == {1}
