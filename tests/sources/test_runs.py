"""Small files share chunks, and still mean what each would alone."""

import gzip

import numpy as np
import polars as pl
import pytest
from sources.reading import chunks, levels_in, notes_in, numbers, numbers_in, refused

import betahat as bh
from betahat._sources import fields, file, files

DAYS, ROWS = 20, 30


def day(seed, rows=ROWS):
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(1, 9, rows).round(2) for name in ("x", "y", "spare", "other")}
    return pl.DataFrame({**columns, "g": rng.choice(["a", "b", "c"], rows)})


TEXT = day(7).write_csv()
HEAD, *LINES = TEXT.splitlines(keepends=True)
SPARES = f"{day(7)['spare'].sum():.2f},{day(7)['other'].sum():.2f}"


@pytest.fixture(params=["polars", "kernel"])
def days(request, write, monkeypatch):
    """Writes a file for each day, with `odd` as the eighth."""
    if request.param == "kernel":
        monkeypatch.setattr(fields, "_COMPILED_BYTES", 0)

    def days(odd=None, pack=bytes, **form):
        texts = [day(at).write_csv(**form) for at in range(DAYS)]
        texts[7] = texts[7] if odd is None else odd
        return [write(pack(text.encode()), f"day-{at}.csv") for at, text in enumerate(texts)]

    return days


def contents(found):
    spellings = {word for chunk in found for words in chunk.spellings.values() for word in words}
    return numbers_in(found, "x"), levels_in(found, "g"), notes_in(found), spellings


def read(data):
    return chunks(data, ["x"], ["g"])


def with_x(form):
    return day(7).with_columns(x=pl.Series(list(map(form, day(7)["x"])))).write_csv()


ALIKE = {
    "plain": TEXT,
    "no final newline": TEXT.rstrip(),
    "blank lines at the end": TEXT + "\n\r\n",
    "no rows": HEAD,
    "missing values": TEXT + "NA,1,,2,\n" + LINES[0],
    "a last level like a statistic": TEXT + "1,2,3,4,SD\n",
}
UNLIKE = {
    "column order": day(7)[:, ::-1].write_csv(),
    "decimal comma": day(7).write_csv(separator=";", decimal_comma=True),
    "title": "Sales\n\n" + TEXT,
    "note": TEXT + "Source: survey,,,,\n",
    "totals": TEXT + f"{day(7)['x'].sum():.2f},,,,Total\n",
    "totals above a note": TEXT + f"{day(7)['x'].sum():.2f},,,,Total\n,,,,in euros\n",
    "bare totals outside the model": TEXT + f"5,5,{SPARES},\n",
    "a total that is none": TEXT + "1,2,3,4,Total\n",
    "gap": HEAD + LINES[0] + "\n" + "".join(LINES),
    "row of padding": HEAD + LINES[0] + " , , , , \n" + "".join(LINES),
    "rule": HEAD + LINES[0] + "---,---,---,---,---\n" + "".join(LINES),
    "line break in a cell": TEXT + '1,2,3,4,"a\nb"\n' + LINES[0],
    "unit": with_x("${}".format),
    "quoted comma": with_x(lambda x: str(x).replace(".", ",")),
    "long integers": with_x(lambda x: 2**60 + int(100 * x)),
    "booleans as levels": day(7).with_columns(g=pl.col("x") > 5).write_csv(),
    "numbers as levels": day(7).with_columns(g=pl.lit("1.50")).write_csv(),
}


@pytest.mark.parametrize("form", ALIKE | UNLIKE)
def test_files_give_together_what_they_give_alone(days, form, monkeypatch):
    paths = days((ALIKE | UNLIKE)[form])
    together = read(paths)
    assert (len(together) == 1) == (form in ALIKE)
    monkeypatch.setattr(files, "_FILE_BYTES", 0)
    assert contents(together) == contents(apart := read(paths))
    assert len(apart) >= DAYS - 1


def test_compressed_files_and_decimal_commas_share_a_chunk(days):
    [found] = read(days(pack=gzip.compress, separator=";", decimal_comma=True))
    assert list(found.numbers["x"]) == [x for at in range(DAYS) for x in day(at)["x"]]


def test_totals_above_a_row_are_refused_among_other_files(days):
    paths = days(TEXT + f"{day(7)['x'].sum():.2f},,,,Total\n" + LINES[0])
    refused(lambda: read(paths), "day-7.csv", "more rows after it")


def test_a_file_must_show_its_own_decimal_mark(days):
    paths = days("x;y;spare;other;g\n" + "1,234;1;1;1;a\n" * 3, separator=";", decimal_comma=True)
    refused(lambda: read(paths), "day-7.csv", "decimal=")
    assert len(read(file(paths, decimal=","))) == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [("tbc,1,1,1,a\n", "'tbc'"), ("1,2\n", "2 fields"), ("-1,1,1,1,a\n", "log(x)")],
)
def test_a_fault_names_its_file_and_line(days, line, words):
    paths = days(HEAD + LINES[0] + line + "".join(LINES))
    refused(lambda: bh.ols("y ~ log(x)", paths), words, f"ine 3 of {paths[7]}")


def test_chunks_that_cut_through_files_know_their_share_of_each(days):
    paths = list(map(str, days()))
    second = chunks(paths, ["x"], rows=50)[1]
    assert list(second.origins) == [(paths[1], 10), (paths[2], 30), (paths[3], 10)]
    assert second.place(10) == f"line 2 of {paths[2]}"


def test_a_model_knows_each_file_whether_or_not_it_shared_a_chunk(days, write, tmp_path):
    paths = days(TEXT + "NA,1,1,1,a\n" + LINES[0])
    fit = bh.ols("y ~ x + g", paths)
    assert [(r.rows, r.used) for r in fit._model.tally.files[6:8]] == [(30, 30), (32, 31)]
    fit.save(tmp_path / "all.json")
    refused(lambda: bh.load(tmp_path / "all.json").update(paths[7]), "day-7.csv", "already")
    refused(lambda: bh.ols("y ~ x + g", paths[7]).update(paths), "day-7.csv", "already")
    assert "is a copy of" in " ".join(bh.ols("y ~ x", [*paths, write(paths[3].read_bytes())]).notes)


def test_the_threads_do_not_change_the_result(days, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 2000)
    paths, results = days(), set()
    for threads in "1", "3":
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        results.add(np.asarray(bh.ols("y ~ x + g", paths).coef).tobytes())
    assert len(results) == 1 < len(read(paths)) < DAYS


@pytest.mark.parametrize("suffix", ["parquet", "ipc"])
def test_columnar_files_share_a_chunk_if_their_types_agree(tmp_path, suffix):
    frames = [day(at, 0 if at == 3 else ROWS) for at in range(DAYS)]
    paths = [tmp_path / f"week={at // 7}" / f"{at}.{suffix}" for at in range(DAYS)]
    for frame, path in zip(frames, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        getattr(frame, f"write_{suffix}")(path)
    [found] = chunks(tmp_path, ["x", "week"])
    assert list(found.numbers["x"]) == list(pl.concat(frames)["x"])
    assert list(found.numbers["week"]) == [at // 7 for at in range(DAYS) for _ in frames[at]["x"]]
    assert found.place(3 * ROWS + 1) == f"row 1 (counting from 0) of {paths[4]}"
    getattr(pl.DataFrame({"x": [7]}), f"write_{suffix}")(paths[-1])
    assert numbers(tmp_path)[-2:] == [frames[-2]["x"][-1], 7]
    paths[9].write_bytes(paths[9].read_bytes()[:-9])
    refused(lambda: numbers(tmp_path), str(paths[9]))
