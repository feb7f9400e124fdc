"""Redraw the pictures in this folder: python docs/images/redraw.py"""

import io
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

import betahat as bh
from betahat._report.plots.canvas import new_axes

FOLDER = Path(__file__).parent
EVENTS = "y ~ i(period, treat, ref=5) | firm + period"


def save(figure, name, dpi=110):
    """With a palette, which makes the file a third of the size."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi)
    colours = Image.open(image).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    colours.save(FOLDER / f"{name}.png", optimize=True)


def million_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1_000_000)
    return {"x": x, "y": x + 0.3 * x**2 + rng.standard_t(12, len(x))}


def experiment():
    dose, soil = np.tile([0, 1, 2], 20), np.repeat([0, 1], 30)
    crop = 10 + dose * (1 + 1.5 * soil) + np.random.default_rng(0).normal(size=60)
    names = pl.Series(
        np.array(["none", "half", "full"])[dose], dtype=pl.Enum(["none", "half", "full"])
    )
    return pl.DataFrame({"crop": crop, "dose": names, "soil": np.array(["clay", "loam"])[soil]})


def panel():
    """The first example in event-studies.md."""
    rng = np.random.default_rng(1)
    firm, period = np.repeat(np.arange(200), 10), np.tile(np.arange(1, 11), 200)
    y = rng.normal(size=200)[firm] + 0.2 * period + rng.normal(size=2000)
    y += 0.5 * (firm < 100) * np.maximum(period - 5, 0)
    return {"firm": firm, "period": period, "treat": (firm < 100).astype(int), "y": y}


def main():
    children = pl.read_csv(FOLDER.parents[1] / "examples/galton.csv", infer_schema_length=None)
    daughters = children.filter(gender="female")
    mothers = bh.ols("height ~ mother", daughters)
    for kind in "line", "steps", "regression-to-mean", "diagnostics":
        save(mothers.plot(kind), kind)
    save(bh.ols("height ~ mother + father", daughters).plot("added-variable"), "added-variable")

    left, middle, right = new_axes(3, (4.0, 3.4))
    bh.ols("height ~ midparent + gender", children).plot(ax=left, segments=False)
    mothers.plot("regression-to-mean", ax=middle)
    bh.ols("y ~ poly(x, 2)", million_rows()).plot(ax=right)
    right.set_title("A million rows", loc="left", fontsize=10.5, fontweight="bold")
    save(left.figure, "overview", dpi=140)

    left, middle, right = new_axes(3, (4.0, 3.4))
    bh.ols("height ~ ns(father, df=3) * gender + mother", children).plot(
        of="father", by="gender", ax=left
    )
    trial = bh.ols("crop ~ dose * soil", experiment())
    trial.plot(ax=middle)
    trial.plot("contrasts", of="dose", by="soil", ax=right)
    save(left.figure, "answers", dpi=140)
    save(bh.ols(EVENTS, panel(), vcov=bh.cluster("firm")).plot(), "event-study")


if __name__ == "__main__":
    main()
