"""The options of `betahat fit` that add wild cluster bootstraps."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat.cli.options import option_group

Bootstraps = Callable[[bh.Fit], list[Any]]
_REPS = 9999


def _bootstraps(
    bootstrap: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A wild cluster bootstrap of this coefficient; repeatable."),
    ] = None,
    webb: Annotated[bool, Option("--webb", help="Bootstrap with Webb's weights.")] = False,
    reps: Annotated[int, Option(metavar="N", help="The bootstrap's draws.")] = _REPS,
    seed: Annotated[int, Option(metavar="N", help="The bootstrap's seed.")] = 0,
) -> Bootstraps | None:
    if not bootstrap:
        if webb or reps != _REPS:
            raise bh.BetahatError("--reps and --webb need --bootstrap NAME.")
        return None
    weights = "webb" if webb else "rademacher"
    return lambda fit: [fit.wild_bootstrap(name, reps, weights, seed) for name in bootstrap]


runs_bootstraps = option_group("bootstraps", _bootstraps)
