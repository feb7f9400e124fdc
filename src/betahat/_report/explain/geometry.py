"""Two reasons why least squares gives this fit: completing the square, and the projection."""

from __future__ import annotations

from collections.abc import Iterator
from math import atan2, degrees

from betahat._report.explain.document import Block, Step
from betahat._report.explain.formula import figure, figure_text
from betahat._report.explain.symbols import Y
from betahat._report.explain.triangle import Triangle
from betahat._report.explain.workings import Workings


def _completed_square(work: Workings) -> Iterator[Block]:
    j, height = work.ranked[0], " + h**2" * work.centred
    total, own, cov = (work.mean_product(*pair) for pair in ((Y, Y), (j, j), (Y, j)))
    passing = ", passing a height h above the point of averages" * work.centred
    yield (
        f"Try any {'line, of slope s' if work.p == 1 else 'slopes s'}{passing}. Multiply out its "
        "mean squared error (MSE), and complete the square:"
    )
    if work.p == 1:
        s, product = "s", "s * cov"
        before, after = "s**2 * own", "own * (s - cov / own)**2"
    else:
        s, product = (
            "s_j",
            "sum(k, s_k * cov_yk)" if work.centred else "sum(k, s_k * mean(y * x_k))",
        )
        square = "var({})" if work.centred else "mean({}**2)"
        before, after = (square.format(f"sum(k, {c} * x_k)") for c in ("s_k", "(s_k - beta_k)"))
    yield work.equation(
        f"MSE = total - 2 * {product} + {before}{height} = SD_residual**2 + {after}{height}",
        total=total,
        own=own,
        cov=cov,
    )
    yield (
        "The first term is fixed, and what follows is never negative. It is 0 only for the fit "
        "found above, so every other does worse. "
        + ("In numbers:" if work.p == 1 else f"If only the slope of {work.names[j]} moves:")
    )
    yield work.equation(
        f"MSE = least + own * ({s} - best)**2{height}",
        j=j,
        least=figure(work.sd_residual**2),
        own=figure(work.cov[j, j]),
        best=figure(work.slopes[j]),
    )


def minimum(work: Workings) -> Step:
    """For one predictor or more."""
    title = f"Why no other {'line' if work.p == 1 else 'fit'} does better"
    curvature = work.by_name(work.cov.diagonal()[:Y])
    blocks = _completed_square(work)
    return work.step("minimum", title, blocks, mse=work.sd_residual**2, curvature=curvature)


def projection(work: Workings) -> Step:
    """For one predictor or more."""
    sides = Triangle(float(work.sd[Y]), work.sd_fitted, work.sd_residual)
    angle = degrees(atan2(sides.residual, sides.fitted))
    blocks: list[Block] = [
        f"Take each column{', less its mean,' * work.centred} as an arrow with one coordinate for "
        f"each row, and its {work.spread} as its length. Every possible fit lies "
        + ("on the line through x" if work.p == 1 else "in the flat space that the predictors span")
        + f". The nearest one to y ({work.names[Y]}) is its shadow there, or projection, so the "
        "residual meets the fit at a right angle.",
        sides,
        f"Pythagoras gives the lengths, and R is the cosine of the angle of {figure_text(angle, 3)}"
        " degrees between y and its fit.",
        work.equation("SD_y = sqrt(SD_fitted**2 + SD_residual**2)"),
    ]
    title = "The fit as a projection"
    return work.step("projection", title, blocks, **sides._asdict(), angle=angle)
