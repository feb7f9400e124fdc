"""How near some jobs are to a floor: the part of each that no implementation here can avoid.

python benchmarks/floors.py
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import polars as pl
import race_exports
import race_files
import race_models
from page import milliseconds
from python_calamine import CalamineWorkbook
from race_arrays import sample
from timing import best_time
from zlib_ng import gzip_ng

import betahat as bh
from betahat._core.simd import LANES, add_to_tile, empty_tile, tile_totals, total
from betahat._core.simd import LARGEST_TILE as TILE
from betahat._engines.threads import thread_count

THREADS, SHAPE = thread_count(), (0,) * TILE
POOL = ThreadPoolExecutor(THREADS)


@numba.njit(nogil=True)
def multiply_and_add(steps, operands):
    tile = empty_tile(SHAPE)
    for _ in range(steps):  # the operands stay in registers
        tile = add_to_tile(tile, operands, 0, TILE * LANES, LANES)
    result = 0.0
    for lanes in tile_totals(tile):
        result += total(lanes)
    return result


def arithmetic(rows, columns):
    width = columns + 2
    steps = rows * width * (width + 1) // 2 // (THREADS * TILE * TILE * LANES)
    list(POOL.map(partial(multiply_and_add, steps), np.ones((THREADS, 2 * TILE * LANES))))


def read_once(*arrays):
    parts = (part for array in arrays for part in np.array_split(array.ravel(), THREADS))
    list(POOL.map(np.max, parts))


def unpack(path):
    with gzip_ng.open(path) as stream:
        while stream.read(1 << 22):
            pass


def cells(path):
    CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=True).to_python()


def write_durably(path, content):
    with path.with_suffix(".new").open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".new").replace(path)
    os.fsync(folder := os.open(path.parent, os.O_RDONLY))
    os.close(folder)


def process(code):
    data = "import numpy as np; X = np.random.default_rng(0).random((2_000_000, 11));"
    subprocess.run([sys.executable, "-c", data + code], check=True)


def jobs():
    """Each job's name, the job, what its floor is, and that floor."""

    def fit(data):
        return bh.ols_arrays(*data()).se

    for name, data in (
        ("5M x 10", sample(5_000_000, 10)),
        ("200k x 10, 100 responses", sample(200_000, 10, responses=100)),
    ):
        yield f"arrays {name}", partial(fit, data), "reading them once", partial(read_once, *data())
    for shape in (200_000, 500), (300_000, 170), (20_000, 1000):
        name, job = f"arrays {shape[0] // 1000}k x {shape[1]}", partial(fit, sample(*shape))
        yield name, job, "the multiply-adds, at the processor's peak", partial(arithmetic, *shape)
    for rows, files in (5_000_000, 1), (100_000, 1), (1000, 200):
        shape = "Parquet", rows, 10, files
        name = f"Parquet, {f'{files} files of ' * (files > 1)}{rows:,} x 10"
        floor = partial(pl.read_parquet, race_files.written(*shape))
        yield name, partial(race_files.by_betahat, *shape), "Polars' `read_parquet`", floor
    for name, rows, write, what, floor in (
        ("CSV in gzip", 300_000, race_exports.packed, "unpacking it", unpack),
        ("workbook", 30_000, race_exports.as_workbook, "calamine's reading of the cells", cells),
    ):
        write(race_exports.table(rows), path := race_models.folder() / f"{name}.xlsx")
        yield f"{name}, {rows:,} rows", partial(bh.ols, "y ~ .", path), what, partial(floor, path)
    path = race_models.saved(1000, 5)
    floor = partial(write_durably, path.with_name("bare.json"), path.read_bytes())
    job = partial(race_models.ours(1000, 5).save, path)
    yield "save, 1,000 x 5", job, "writing the bytes durably", floor
    job, floor = partial(bh.load, path), lambda: json.loads(path.read_bytes())
    yield "load, 1,000 x 5", job, "reading and parsing its JSON", floor
    job = partial(process, "import betahat; betahat.ols_arrays(X[:, 1:], X[:, 0]).se")
    floor = partial(process, "import numba")
    yield "first 2M x 10 fit of a process", job, "making the data and importing Numba", floor


def main():
    print("| Job | betahat, ms | Floor | ms |\n|---|--:|---|--:|")
    for name, job, what, floor in jobs():
        ours, least = (milliseconds(best_time(each, 1.0)[0]) for each in (job, floor))
        print(f"| {name} | {ours} | {what} | {least} |", flush=True)


if __name__ == "__main__":
    main()
