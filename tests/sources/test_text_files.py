import bz2
import gzip
import lzma
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sources.reading import chunks, levels, levels_in, notes_in, numbers, numbers_in, refused

import betahat as bh
from betahat._sources import file, open_source
from betahat._sources.chunk import CellError, Request
from betahat._sources.text import blocks

pytestmark = pytest.mark.usefixtures("every_reader")

rng = np.random.default_rng(1)
N = 300
DATA = pd.DataFrame(
    {
        "price": rng.normal(0, 3000, N).round(2),
        "area": rng.uniform(400, 3000, N).round(1),
        "age": rng.integers(1, 90, N),
        "town": rng.choice(["Århus", "None", "São Paulo"], N),
    }
)
TEXT = DATA.to_csv(index=False)
HEAD, *LINES = TEXT.splitlines(keepends=True)
BODY = "".join(LINES)
SUMS = ",".join(f"{DATA[name].sum():.2f}" for name in ("price", "area", "age"))
SWAP = str.maketrans(",.", ".,")


def priced(write_price, **options):
    return DATA.assign(price=DATA["price"].map(write_price)).to_csv(index=False, **options)


def inserted(line, at=250):
    return HEAD + "".join(LINES[:at]) + line + "".join(LINES[at:])


def r_style(sep):
    return DATA.set_axis(map(str, range(1, N + 1))).to_csv(sep=sep, quoting=2, index_label=False)


ORDINARY = {
    "clean": TEXT,
    "no final newline": TEXT.rstrip(),
    "bom and crlf": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": inserted("\r\n").replace("s\n", "s\r"),
    "tabs": DATA.to_csv(index=False, sep="\t"),
    "pipes": DATA.to_csv(index=False, sep="|"),
    "semicolons": DATA.to_csv(index=False, sep=";"),
    "decimal comma": DATA.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal comma": DATA.to_csv(index=False, decimal=","),
    "spaces": DATA.to_csv(index=False, sep=" "),
    "aligned": DATA.to_string(index=False),
    "aligned with index": DATA.to_string(),
    "all quoted": DATA.to_csv(index=False, quoting=1),
    "quoted and padded": DATA.to_csv(index=False, quoting=1).replace(",", " , "),
    "padding before quotes": DATA.to_csv(index=False, quoting=2).replace(",", ", "),
    "padded": TEXT.replace(",", " , "),
    "titles": "Price by area, age and town\nExported:,2024\n\n" + TEXT,
    "padded title": "Sales,,,\n,,,\n" + TEXT,
    "sep line": "sep=;\n" + DATA.to_csv(index=False, sep=";"),
    "blank rows": inserted("\n,,,\n  \n") + "\n,,,\n",
    "row of separators": inserted(",,,\n"),
    "rule": inserted("-----,----,---,----\n", 0),
    "header case": " Price, AREA ,Age ,Town\n" + BODY,
    "index": DATA.to_csv(),
    "index saved twice": DATA.rename_axis("Unnamed: 0").to_csv(),
    "row names": r_style(","),
    "row names and spaces": r_style(" "),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in rows": HEAD + BODY.replace("\n", ",\n"),
    "column order": DATA.iloc[:, ::-1].to_csv(index=False),
    "decomposed accents": TEXT.replace("Å", "A\u030a"),
    "grouped": priced("{:,.2f}".format),
    "grouped by points": priced(lambda v: f"{v:,.2f}".translate(SWAP), sep=";", decimal=","),
    "grouped by spaces": priced(lambda v: f"{v:,.2f}".replace(",", "\u202f")),
    "dollars": priced("${:,.2f}".format),
    "euros": priced(lambda v: f"{v:,.2f} €".translate(SWAP), sep=";", decimal=","),
    "percent": priced(lambda v: f"{100 * v:.0f}%"),
    "units": priced("{} kg".format),
    "accounting": priced(lambda v: f"(${-v:,.2f})" if v < 0 else f"${v:,.2f}"),
    "minus signs": priced(lambda v: f"{-v}-" if v < -1000 else str(v).replace("-", "−")),
    "notes": TEXT + "\nSource: land registry, 2024\n* provisional,,,\n",
    "note after text first": DATA.iloc[:, ::-1].to_csv(index=False) + "\nSource: registry\n",
    "totals": TEXT + SUMS + ",Total\n",
    "unlabelled totals and a note": TEXT + SUMS + ",\n\nChecked by JB\n",
    "gzip": gzip.compress(TEXT.encode()),
    "bz2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
}


def read(data):
    return chunks(data, ["price", "area", "age"], ["town"])


def assert_is_the_table(found):
    for name in "price", "area", "age":
        assert numbers_in(found, name) == list(DATA[name])
    assert levels_in(found, "town") == list(DATA["town"])


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_forms_give_the_clean_table(write, form):
    path = write(ORDINARY[form])
    assert_is_the_table(read(path))
    assert numbers(path, "area") == list(DATA["area"])
    assert sorted(open_source(path, list(DATA)).names) == sorted(DATA)
    assert sorted(name.lower() for name in open_source(path).names) == sorted(DATA)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("titles", "Skipped 2 lines"),
        ("totals", f"line {N + 2} of"),
        ("notes", f"Left out the note at line {N + 3} of"),
        ("percent", "0.01"),
        ("blank rows", "line 252 is blank"),
    ],
)
def test_what_was_assumed_is_noted(write, form, words):
    assert words in notes_in(read(write(ORDINARY[form])))
    assert not notes_in(read(write(TEXT)))


@pytest.mark.parametrize("at", [0, 1, 250])
@pytest.mark.parametrize(
    "line", [" , , , \n", '"","","",""\n', "\xa0,,,\r\n", " " * 50 + ",,,\n", "---,---,---,---\n"]
)
def test_every_reader_skips_a_row_of_padding(write, line, at):
    path = write(inserted(line, at))
    assert_is_the_table(read(path))
    assert levels(path, "town") == list(DATA["town"])


@pytest.mark.parametrize("blank", ["\n", "\r\n", ",\n", " , \n"])
def test_lines_keep_their_numbers_between_blank_rows(write, blank):
    days = [f"{day}.5,{row}\n" * 40 + blank for day, row in enumerate(range(10, 30))]
    found = bh.ols("y ~ x", write("x,y\n" + "".join(days)))
    assert (found.stats.nobs, len(found.residuals())) == (800, 800)
    assert any("line 42 is blank" in note for note in found.notes)
    days[12] += "1.5,many\n"
    with pytest.raises(bh.BetahatError, match=f"line {13 * 41 + 2} "):
        bh.ols("y ~ x", write("x,y\n" + "".join(days)))


def test_a_blank_line_between_quotes_is_part_of_its_cell(write):
    path = write("x,town\n" + ('1.5,"a\n\nb"\n' * 30 + "\n") * 10)
    assert set(levels(path, "town")) == {"a\n\nb"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("first", ["1", "-inf"])
def test_the_search_for_totals_is_quiet_about_infinities(write, first):
    path = write(f"x,y\n1,{first}\n" + "2,3\n" * 20 + "4,inf\n")
    assert len(numbers(path)) == 22


def test_a_last_row_that_is_no_sum_is_kept(write):
    found = read(write(TEXT + "900,900,9,Total\n"))
    assert levels_in(found, "town")[-1] == "Total"
    assert "kept" in notes_in(found)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (inserted("5,tbc,3,None\n"), ["'area'", "'tbc'", "line 252 of", "data.csv"]),
        (inserted('1,2,3,"two\nlines"\n\n', 99) + "5,tbc,3,a\n", ["'tbc'", f"line {N + 5} of"]),
        (inserted("5,1_0,3,None\n"), ["'1_0'"]),
        (inserted("5,12%,3,None\n"), ["'12%'", "unit"]),
        (inserted('5,"1,5",3,None\n'), ["'1,5'", "decimal="]),
        (inserted("5,1,200.5,3,None\n"), ["Line 252", "5 fields"]),
        (inserted("5,1,200.5,3,\n"), ["Line 252", "5 fields"]),
        (inserted("5,1,2,3,a\n5,1,2\n"), ["Line 252", "5 fields"]),
        (inserted("5,1,2\n"), ["Line 252", "3 fields"]),
        (inserted(HEAD), ["Line 252", "table="]),
        (TEXT + "5.1,20", [f"Line {N + 2}", "cut short"]),
        (TEXT + "5.", [f"Line {N + 2}", "cut short"]),
        (inserted('5,1,3,"open\n'), ["Line 252", "quote"]),
        ("price,area,area,town\n" + BODY, ["2 columns", "'area'"]),
        ("price,Area,AREA,town\n" + BODY, ["'Area'", "'AREA'"]),
        ("price,areas,age,town\n" + BODY, ["'areas'"]),
        (TEXT.encode("cp1252"), ["encoding="]),
        (TEXT.encode() + b"1,2,3,\xe9\n", [f"Line {N + 2}", "encoding="]),
        (TEXT.encode("utf-16"), ["encoding="]),
        (gzip.compress(TEXT.encode())[:-40], ["cut short"]),
        (gzip.compress(TEXT.encode())[:10] + b"\xff" * 99, ["damaged"]),
        (HEAD, ["no rows"]),
        (" \n\n", ["empty"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_faults_are_named_whichever_columns_are_read(write, content, words):
    refused(lambda: numbers(write(content), "area"), *words)
    refused(lambda: chunks(write(content), ["area"], ["price", "age", "town"]), *words)


def test_an_unquoted_comma_in_every_row_is_not_taken_for_row_names(write):
    rows = "".join(f"{i},{i},5,7\n" for i in range(1, 9))
    refused(lambda: numbers(write("id,x,y\n" + rows)), "4 fields")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_named_encoding(write, encoding):
    assert_is_the_table(read(file(write(TEXT.encode(encoding)), encoding=encoding)))


def test_a_named_separator(write):
    assert_is_the_table(read(file(write(DATA.to_csv(index=False, sep="~")), sep="~")))


def test_a_quote_after_a_comma_inside_a_cell_keeps_the_quick_readers():
    block = b'"a, ""b"" c",1\n"d",2\n'
    assert blocks.read_regular(block, ",", 2, {0: False}).rows() == [('a, "b" c', "1"), ("d", "2")]
    assert blocks.read_regular(block + b'5" e,3\nf, "4"\n', ",", 2, {0: False}) is None


def test_padding_goes_after_a_quoted_cell_but_not_inside_it(write):
    path = write("g,x\n" + '"say ""a"" , b" ,1\n"c" ,2\n' * 200)
    assert levels(path, "g")[:2] == ['say "a" , b', "c"]


def test_quotes_keep_line_breaks_and_inch_marks_are_text(write):
    towns = ["a\nb", 'say "hi"', "c,d"] * 100
    assert levels(write(DATA.assign(town=towns).to_csv(index=False)), "town") == towns
    assert levels(write(inserted('1,2,3,5" pipe\n', 99)), "town")[99] == '5" pipe'


def test_rows_that_start_like_compressed_data(write):
    assert numbers(write("g,x\n" + "x^2,1\n" * 900)) == [1] * 900


def test_one_column_keeps_its_empty_cells(write):
    assert numbers(write("x\n" + "1.5\n\n2\n" * 400 + "\n")) == [1.5, None, 2] * 400


def test_a_last_row_with_only_a_label_is_a_row(write):
    assert levels(write("g,y\n" + "a,1\n" * 9 + "New York,\n"), "g")[-1] == "New York"


def test_cells_come_as_they_were_written(write):
    source = open_source(write("Title\n,X,g\n" + "007,1.50,NA\n8,,b\n" * 200), ["x"])
    pairs = list(source.with_cells(Request(("x",), (), 50)))
    assert all(chunk.size == len(cells) <= 50 for chunk, cells in pairs)
    cells = pl.concat(cells for _, cells in pairs)
    assert cells.columns == ["", "X", "g"]
    assert cells.rows() == [("007", "1.50", "NA"), ("8", None, "b")] * 200


def test_a_row_of_data_is_not_taken_for_the_header(write):
    refused(lambda: numbers(write("a,b,c\n1,x,2\n3,4,5\n")), "no column 'x'")


def test_a_level_named_like_a_summary_stays(write):
    found = chunks(write("g,x\naverage,1\ngood,0\ngood,0\naverage,1\n"), ["x"])
    assert (numbers_in(found, "x"), notes_in(found)) == ([1, 0, 0, 1], "")


def test_a_row_of_numbers_is_no_header(write):
    path = write("x\n" + "1,5\n" * 9)
    assert open_source(path).names == ["x"]
    refused(lambda: numbers(path), "2 fields", "sep=")
    assert numbers(file(path, sep=";")) == [1.5] * 9


def statistic(label, name):
    return ",".join(f"{DATA[c].agg(name):.2f}" for c in ("price", "area", "age")) + f",{label}\n"


@pytest.mark.parametrize(
    "ending",
    [
        statistic("Average", "mean"),
        statistic("Total", "sum") + statistic("Average", "mean"),
        ",,,\n" + statistic("Mean", "mean") + statistic("SD", "std") + statistic("Max", "max"),
        statistic("Count", "count") + statistic("Mean", "mean"),
        f"({N} rows)\n",
        SUMS + ",North total\n" + SUMS + ",Grand total\n",
        statistic("Total", "sum") + ",,,Source: survey\n",
        SUMS + ",\n,,,\n,,,Figures in euros\n",
    ],
)
def test_statistics_below_the_rows_are_left_out(write, ending):
    found = read(write(TEXT + ending))
    assert_is_the_table(found)
    assert "Left out" in notes_in(found)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (TEXT + "90000000,9000000,900000,Total\n", "'Total'"),
        (TEXT + statistic("Max", "max") + statistic("Mean", "mean"), "'Max'"),
        (TEXT + statistic("Total", "sum") + "0.1,0.2,0.3,% change\n", "more rows after it"),
        (TEXT + statistic("Summe", "sum") + statistic("Mittelwert", "mean"), "more rows"),
        (TEXT + statistic("", "sum") + statistic("", "mean"), f"Line {N + 2} "),
        (inserted(SUMS + ",Total\n", 0), "Line 2 of"),
        ("<html><body><table>\n<tr><td>price</td></tr>", "HTML"),
        (inserted(HEAD), "another table"),
        (inserted("1,2," + "3" * 140_000 + "\n"), "starts a cell of over"),
    ],
    ids=lambda value: value[-20:],
)
def test_rows_that_may_not_be_data_are_refused(write, content, words):
    refused(lambda: read(write(content)), words)


def test_totals_above_a_note_are_left_out_when_the_first_column_is_text(write):
    rows = "who,x\nAl,5\nBo,7\nCy,1\n"
    assert numbers(write(rows + "Total,13\nSource: survey,\n")) == [5, 7, 1]
    assert numbers(write(rows + "Di,\n")) == [5, 7, 1, None]


def test_a_firm_named_total_is_a_row(write):
    text = "firm,rank,x\nA,1,50\nB,2,45\nC,3,30\nTotal,4,29\nE,5,11\n"
    assert numbers(write(text)) == [50, 45, 30, 29, 11]


def test_sparse_counts_that_match_a_sum_by_chance_are_rows(write):
    counts = [1, 2, 0, 1, 1, 0, 0, 5, 1, 0, 0, 2]
    rows = "".join(f"{day},{count},{20 * count}\n" for day, count in enumerate(counts, 1))
    assert numbers(write("day,x,revenue\n" + rows)) == counts


def test_a_table_may_start_far_down(write):
    assert_is_the_table(read(write("\n" * 130 + TEXT)))


def test_a_name_above_the_totals_is_a_row(write):
    text = "who,x\nAl,5\nBo,7\nCy,1\nMax,2\nTotal,15\n"
    assert numbers(write(text)) == [5, 7, 1, 2]


@pytest.mark.parametrize(("filler", "times"), [("-", 500), ("unknown", 3), ("not asked", 3)])
def test_a_word_that_fills_most_of_a_column_of_numbers_makes_no_factor(write, filler, times):
    path = write("x,y\n" + "".join(f"{filler},1\n" * times + f"{i}.5,2\n" for i in range(20)))
    assert open_source(path).column_type("x").kind == "number"
    refused(lambda: numbers(path), repr(filler), "na=")


def test_signs_alone_are_a_factor(write):
    assert open_source(write("x,y\n" + "-,1\n+,2\n" * 99)).column_type("x").kind == "text"
    assert open_source(write("x,y\n" + "-,1\n" * 99)).column_type("x").kind == "text"


def test_a_faulty_cell_names_its_column_after_pickling(write):
    with pytest.raises(CellError) as refusal:
        read(write(inserted("5,tbc,3,None\n")))
    assert pickle.loads(pickle.dumps(refusal.value)).column == "area"
