"""An active-set method for the elastic net, which ends at the optimality conditions themselves.

It minimises b'Gb / 2 - c'b + sum_j (l1_j |b_j| + l2_j b_j² / 2). With the signs of the non-zero
("active") slopes held, that is a quadratic, so one Newton step solves it. The step stops where a
slope reaches 0, and that column leaves; after a whole step, the columns whose gradient exceeds l1
enter. Unlike coordinate descent, this is not slowed by correlated columns. See Osborne, Presnell
and Turlach (2000), On the LASSO and its dual.

`factor` holds the upper triangle U with U'U = G + diag(l2), among the active columns.
"""

import numpy as np

from betahat._kernels.declare import Floats1, Floats2, Ints1, helper, kernel, subroutine
from betahat._kernels.simd import LANES, fma, load, splat, total


@helper
def _subtract(vector: Floats1, multiple: float, other: Floats1) -> None:
    for i in range(len(vector)):
        vector[i] -= multiple * other[i]


@helper
def _dot(a: Floats1, b: Floats1) -> float:
    whole, sums, rest = len(a) - len(a) % LANES, splat(0.0), 0.0
    for i in range(0, whole, LANES):
        sums = fma(load(a, i), load(b, i), sums)
    for i in range(whole, len(a)):
        rest += a[i] * b[i]
    return total(sums) + rest


@subroutine
def _forward(factor: Floats2, vector: Floats1) -> None:
    """Solve U'x = vector, in place."""
    for i in range(len(vector)):
        vector[i] /= factor[i, i]
        _subtract(vector[i + 1 :], vector[i], factor[i, i + 1 :])


@kernel
def solve(factor: Floats2, vector: Floats1) -> None:
    """Solve U'U x = vector, in place."""
    _forward(factor, vector)
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = (vector[i] - _dot(vector[i + 1 :], factor[i, i + 1 :])) / factor[i, i]


@subroutine
def _append(
    factor: Floats2, products: Floats1, active: Ints1, l2: float, least: float, work: Floats1
) -> bool:
    """Extend U by the last of `active`, and say whether it is independent of the others.

    If not, it gets the `least` pivot. The next step then runs far along the dependency, where the
    fit does not change and the penalty falls, and so pushes another column out.
    """
    last = len(active) - 1
    for i in range(last + 1):
        work[i] = products[active[i]]
    _forward(factor, work[:last])
    pivot = work[last] + l2 + least
    for i in range(last):
        factor[i, last] = work[i]
        pivot -= work[i] ** 2
    factor[last, last] = np.sqrt(max(pivot, least))
    return bool(pivot > 100 * least)


@subroutine
def _remove(factor: Floats2, active: Ints1, position: int) -> None:
    """Close the gap that a column leaves, and restore the triangle by Givens rotations."""
    last = len(active) - 1
    for i in range(last + 1):
        row = factor[i, max(position, i - 1) : last + 1]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(position, last):
        active[i] = active[i + 1]
        upper, lower = factor[i, i:last], factor[i + 1, i:last]
        length = np.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cos, sin = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@kernel
def path(
    gram: Floats2,
    target: Floats1,
    l1s: Floats2,
    l2s: Floats2,
    tolerance: float,
    factor: Floats2,
    active: Ints1,
    work: Floats2,
    slopes: Floats2,
) -> None:
    """Fill a row of `slopes` for each row of penalties, starting each from the one before.

    The columns and the response have norms of 1, and the penalties fall. `work` is 5 rows of zeros,
    and its second gets the last signs. A row of `slopes` is left as it was if it did not converge.
    """
    b, signs, left, gradient, step = work[0], work[1], work[2], work[3], work[4]
    p, size, length, allowed, is_stale = len(target), 0, 1.0, 0.0, False
    for t in range(len(slopes)):
        l1, l2, leaving = l1s[t], l2s[t], -1
        for j in active[:size]:
            is_stale |= l2[j] != l2s[t - 1, j]
        for steps in range(1000 + 50 * p):
            # The factor of a larger l2 gives steps that are too short, but still downhill. So it
            # is renewed only once such steps have cost about as much as renewing does.
            if is_stale and steps >= size // 64:
                for i, j in enumerate(active[:size]):
                    _append(factor, gram[j], active[: i + 1], l2[j], tolerance, step)
                is_stale = False
            if length:  # `left` is c - Gb, whose rounding error grows with the slopes.
                for j in range(p):
                    left[j] = target[j]
                allowed = tolerance
                for j in active[:size]:
                    _subtract(left, b[j], gram[j])
                    allowed += tolerance * abs(b[j])
            inside = outside = length = 0.0
            for j in range(p):
                gradient[j] = left[j] - l2[j] * b[j] - l1[j] * signs[j]
                if signs[j]:
                    inside = max(inside, abs(gradient[j]))
                else:
                    outside = max(outside, abs(gradient[j]) - l1[j])
            if max(inside, outside) <= allowed:
                for j in range(p):
                    slopes[t, j] = b[j]
                break
            # After a whole step, the worst offenders enter together. One that depends on others
            # must enter alone.
            before = size
            for j in range(p if leaving < 0 and steps else 0):
                if not signs[j] and abs(gradient[j]) - l1[j] > max(outside / 8, allowed):
                    active[size] = j
                    is_free = _append(factor, gram[j], active[: size + 1], l2[j], tolerance, step)
                    if is_free or size == before:
                        signs[j] = np.sign(gradient[j])
                        gradient[j] -= l1[j] * signs[j]
                        size += 1
                        if not is_free:
                            break
            for i in range(size):
                step[i] = gradient[active[i]]
            solve(factor, step[:size])
            length, leaving = 1.0, -1
            for i, j in enumerate(active[:size]):
                if l1[j] and (b[j] + length * step[i]) * signs[j] < 0:
                    length, leaving = -b[j] / step[i], i
            for i, j in enumerate(active[:size]):
                b[j] += length * step[i]
            if leaving >= 0:
                b[active[leaving]] = signs[active[leaving]] = 0.0
                _remove(factor, active[:size], leaving)
                size -= 1
