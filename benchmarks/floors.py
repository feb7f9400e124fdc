"""How near some jobs are to a floor: the part of each that no implementation here can avoid.

python benchmarks/floors.py
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import polars as pl
import race_files
import race_models
from page import milliseconds
from race_arrays import sample
from timing import best_time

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


def arithmetic(rows, columns, responses=1):
    width = 1 + columns + responses
    steps = rows * width * (width + 1) // 2 // (THREADS * TILE * TILE * LANES)
    list(POOL.map(partial(multiply_and_add, steps), np.ones((THREADS, 2 * TILE * LANES))))


def read_once(*arrays):
    parts = (part for array in arrays for part in np.array_split(array.ravel(), THREADS))
    list(POOL.map(np.max, parts))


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

    data = sample(5_000_000, 10)
    yield "arrays 5M x 10", partial(fit, data), "reading them once", partial(read_once, *data())
    for shape in (200_000, 500, 1), (300_000, 170, 1), (200_000, 10, 100):
        name = f"arrays {shape[0] // 1000}k x {shape[1]}" + ", 100 responses" * (shape[2] > 1)
        job = partial(fit, sample(*shape[:2], responses=shape[2]))
        yield name, job, "the multiply-adds, at the processor's peak", partial(arithmetic, *shape)
    for rows, files in (5_000_000, 1), (100_000, 1), (1000, 200):
        shape = "Parquet", rows, 10, files
        name = f"Parquet, {f'{files} files of ' * (files > 1)}{rows:,} x 10"
        floor = partial(pl.read_parquet, race_files.written(*shape))
        yield name, partial(race_files.by_betahat, *shape), "Polars' `read_parquet`", floor
    path = race_models.saved(1000, 5)
    floor = partial(write_durably, path.with_name("bare.json"), path.read_bytes())
    job = partial(race_models.ours(1000, 5).save, path)
    yield "save, 1,000 x 5", job, "writing the bytes durably", floor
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
