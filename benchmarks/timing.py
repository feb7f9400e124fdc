"""What a benchmark is, and how its sides are timed and compared."""

import gc
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Contender = Callable[[], Any]


@dataclass
class Race:
    """One job. Each contender returns the figures to compare, or None if there are none."""

    name: str
    ours: Contender
    peers: dict[str, Contender] = field(default_factory=dict)
    goal: float = 2.0
    rtol: float = 1e-6  # of the largest figure; peers are not held to our accuracy
    budget: float = 0.5  # seconds of warm runs for each side


@dataclass
class Outcome:
    name: str
    goal: float
    ours: float
    peers: dict[str, float]
    disagree: list[str]
    failed: dict[str, str]

    @property
    def fastest(self) -> str | None:
        """The fastest peer among those that gave the same answer."""
        right = [name for name in self.peers if name not in self.disagree]
        return min(right or self.peers, key=self.peers.__getitem__, default=None)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest] / self.ours if self.fastest else float("nan")

    def __str__(self) -> str:
        peers = ", ".join(
            f"{name} {seconds * 1e3:,.2f}{' (DISAGREES)' * (name in self.disagree)}"
            for name, seconds in sorted(self.peers.items(), key=lambda item: item[1])
        )
        failed = "".join(f"; {name} failed: {why}" for name, why in self.failed.items())
        verdict = f"{self.ratio:5.1f}x (goal {self.goal:g})"
        return f"{self.name:48} {self.ours * 1e3:9,.2f} ms {verdict}  {peers}{failed}"


@dataclass
class SelfTimed:
    """Returned by a contender that measures itself, such as one in another language."""

    seconds: float
    answer: Any


def best_time(contender: Contender, budget: float = 0.3) -> tuple[float, Any]:
    """The best of as many warm runs as fit the budget, and the answer."""

    def once() -> tuple[float, Any]:
        start = time.perf_counter()
        answer = contender()
        if isinstance(answer, SelfTimed):
            return answer.seconds, answer.answer
        return time.perf_counter() - start, answer

    gc.collect()
    time.sleep(0.1)  # the last contender's threads spin for a while
    first, answer = once()
    if first > 8 > budget:  # too slow to repeat, and too slow for warming up to matter
        return first, answer
    deadline = time.perf_counter() + budget
    times = [once()[0]]
    while time.perf_counter() < deadline or (len(times) < 3 and times[0] < 1):
        times.append(once()[0])
    return min(first, *times), answer


def _agree(ours: Any, theirs: Any, rtol: float) -> bool:
    """Compare the leading figures: a peer without standard errors returns fewer."""
    if ours is None or theirs is None:
        return True
    ours, theirs = np.ravel(np.asarray(ours, float)), np.ravel(np.asarray(theirs, float))
    ours = ours[: len(theirs)]
    atol = rtol * np.nanmax(np.abs(ours))
    return ours.shape == theirs.shape and np.allclose(theirs, ours, 0, atol, equal_nan=True)


def run(race: Race) -> Outcome:
    ours, answer = best_time(race.ours, race.budget)
    outcome = Outcome(race.name, race.goal, ours, {}, [], {})
    for name, contender in race.peers.items():
        try:
            outcome.peers[name], theirs = best_time(contender, race.budget)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is not an Exception
            outcome.failed[name] = f"{type(error).__name__}: {error}".splitlines()[0][:80]
        else:
            if not _agree(answer, theirs, race.rtol):
                outcome.disagree.append(name)
    return outcome


Suite = Callable[[], Iterable[Race]]
