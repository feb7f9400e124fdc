"""Sum the moments of runs of rows, which are groups or windows, and merge batches of moments."""

from betahat._kernels.batch.records import add_row, add_rows, clear, copy_entries, merge
from betahat._kernels.batch.vectors import Floats4, Floats5
from betahat._kernels.declare import Codes1, Floats2, Floats3, Ints1, kernel


@kernel
def sum_runs(
    cells: Floats2,
    order: Ints1,
    starts: Ints1,
    stops: Ints1,
    batch: Floats3,
    state: Ints1,
    records: Floats5,
    suffixes: Floats5,
    checkpoints: Floats5,
    work: Floats4,
    used: Ints1,
) -> None:
    """Fill `batch` with the moments of each run `order[start:stop]`. The stops never fall.

    This is the two-stacks algorithm for sliding windows, which never subtracts a row. A run is a
    suffix of the rows before a pivot, merged with all the rows from the pivot to the run's stop.
    When a start passes the pivot, the pivot moves up to the last stop. Groups do not overlap, so
    their suffixes are empty.

    To save memory, the rows from `origin` to the pivot are cut into segments. Only one segment's
    suffixes are held at a time, and each segment has a checkpoint with the rows that follow it.
    `state` and the records carry the scan from one call to the next.
    """
    origin, pivot, reached, held_segment = state[0], state[1], state[2], state[3]
    this_stage, earlier_stages, total = records[0], records[1], records[2]
    scratch, length = (records[3], work, used), len(suffixes)
    # A long run is summed in stages, so that rounding errors pile up over about sqrt(n) additions.
    stage_rows = max(256, int(len(order) ** 0.5))
    for run in range(len(starts)):
        start, stop = starts[run], stops[run]
        if not origin <= start <= pivot:
            origin, pivot, held_segment = start, max(start, reached), -1
            reached = pivot
            clear(this_stage)
            clear(earlier_stages)
            for segment in range((pivot - origin - 1) // length, -1, -1):
                end, checkpoint = origin + (segment + 1) * length, checkpoints[segment]
                clear(checkpoint)
                if end < pivot:
                    add_rows(checkpoint, cells, order, end, min(end + length, pivot), scratch)
                    merge(checkpoint, checkpoint, checkpoints[segment + 1], work)

        while reached < stop:
            stage_end = reached + stage_rows - (reached - pivot) % stage_rows
            add_rows(this_stage, cells, order, reached, min(stop, stage_end), scratch)
            reached = min(stop, stage_end)
            if reached == stage_end:
                merge(earlier_stages, earlier_stages, this_stage, work)
                clear(this_stage)

        result = this_stage
        if reached - pivot >= stage_rows:
            merge(total, earlier_stages, result, work)
            result = total
        if start < pivot:
            segment, place = divmod(start - origin, length)
            if segment != held_segment:
                held_segment, later, first = segment, checkpoints[segment], start - place
                for at in range(min(length, pivot - first) - 1, -1, -1):
                    add_row(suffixes[at], later, cells, order[first + at], scratch)
                    later = suffixes[at]
            merge(total, suffixes[place], result, work)
            result = total
        copy_entries(result, batch[run], False)
    state[0], state[1], state[2], state[3] = origin, pivot, reached, held_segment


@kernel
def merge_into(batch: Floats3, places: Ints1, other: Floats3, records: Floats5) -> None:
    """Merge each fit of `other` into its place in `batch`."""
    for fit, place in enumerate(places):
        copy_entries(records[0], batch[place], True)
        copy_entries(records[1], other[fit], True)
        merge(records[0], records[0], records[1], records[2])
        copy_entries(records[0], batch[place], False)


@kernel
def counting_sort(codes: Codes1, edges: Ints1, order: Ints1) -> None:
    """List the rows by code, leaving out -1. Those of code c go from `edges[c]` to `edges[c + 1]`.

    `edges` begins as zeros, two more than there are codes.
    """
    for code in codes:
        edges[code + 2] += code >= 0
    for at in range(2, len(edges)):
        edges[at] += edges[at - 1]
    for row, code in enumerate(codes):
        if code >= 0:
            order[edges[code + 1]] = row
            edges[code + 1] += 1  # It moves from the code's first place to the next code's.
