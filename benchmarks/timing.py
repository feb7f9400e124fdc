"""What a job is, and how its contenders are timed and compared."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "betahat"
ROUNDS = 5
TURN_SECONDS = 0.1  # A quick contender is called again and again for this long.
TOLERANCE = 1e-6  # Of the largest figure of a kind. Peers are not held to betahat's accuracy.


@dataclass
class Run:
    """One call's results. `seconds` is given if only a part of the call counts."""

    figures: dict[str, Any]
    seconds: float | None = None
    peak_mb: float | None = None


Contenders = dict[str, Callable[[], Run]]


@dataclass
class Result:
    """The best run of each contender, and what is to be said about any of them."""

    best: dict[str, Run] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def seconds(self, name: str) -> float:
        """NaN for a contender that did not run."""
        return self.best[name].seconds if name in self.best else math.nan

    def ratio(self, peer: str) -> float:
        return self.seconds(peer) / self.seconds(OURS)

    @property
    def peers(self) -> list[str]:
        return [name for name in self.best | self.remarks if name != OURS]


@dataclass
class Goal:
    """`margin` takes this job's result and all results by name. It is negative for a miss."""

    text: str
    margin: Callable[[Result, dict[str, Result]], float]


@dataclass
class Job:
    """`prepare` makes the data, untimed, and gives the contenders."""

    name: str
    prepare: Callable[[], Contenders]
    goals: Sequence[Goal] = ()
    budget: float = 4  # seconds for each contender; see `_has_had_enough`


def faster(ratio: float, *peers: str) -> Goal:
    """At least `ratio` times as fast as each of these peers, or of all if none is named."""

    def margin(result: Result, _: dict[str, Result]) -> float:
        return np.min([result.ratio(peer) for peer in peers or result.peers]) - ratio

    return Goal(f"{ratio:g}x {' and '.join(peers) or 'the fastest'}", margin)


def _take_turn(contender: Callable[[], Run]) -> Run:
    gc.collect()
    time.sleep(0.1)  # The last contender's threads spin for a while.
    best, deadline = None, time.perf_counter() + TURN_SECONDS
    while best is None or time.perf_counter() < deadline:
        start = time.perf_counter()
        run = contender()
        run.seconds = run.seconds or time.perf_counter() - start
        if best is None or run.seconds < best.seconds:
            best = run
    return best


def _agree(ours: Run, theirs: Run) -> bool:
    """Compare each figure that the peer gives: some peers give no standard errors."""
    pairs = [(np.asarray(ours.figures[kind]), values) for kind, values in theirs.figures.items()]
    return all(
        a.shape == np.shape(b) and np.allclose(a, b, rtol=0, atol=TOLERANCE * np.abs(a).max())
        for a, b in pairs
    )


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        raise error
    if isinstance(error, ModuleNotFoundError):
        return "missing"
    return f"failed ({type(error).__name__}: {' '.join(str(error).split())[:200]})"


def _has_had_enough(job: Job, name: str, rounds: int, seconds: float) -> bool:
    """Over budget, a contender stops after two rounds, and a peer far over it after one."""
    if name != OURS and seconds > 2.5 * job.budget:
        return True
    return rounds >= 2 and seconds > job.budget


def measure(job: Job) -> Result:
    """Give the contenders turns in rotation, so that a busy moment slows them all alike."""
    result = Result()
    try:
        contenders = job.prepare()
    except Exception as error:
        return Result(remarks={OURS: _describe(error)})
    spent = dict.fromkeys(contenders, 0.0)
    for round_ in range(ROUNDS):
        for name, contender in contenders.items():
            if name in result.remarks or _has_had_enough(job, name, round_, spent[name]):
                continue
            start = time.perf_counter()
            try:
                run = _take_turn(contender)
            except BaseException as error:  # A panic in Rust is not an Exception.
                result.remarks[name] = _describe(error)
                result.best.pop(name, None)
                continue
            spent[name] += time.perf_counter() - start
            if name not in result.best or run.seconds < result.seconds(name):
                result.best[name] = run
    for name, run in result.best.items():
        if name != OURS and OURS in result.best and not _agree(result.best[OURS], run):
            result.remarks[name] = "answer differs"
    return result
