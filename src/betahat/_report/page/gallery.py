"""The pictures of a report: which are shown for a fit, and their images."""

from __future__ import annotations

import io
import re
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from matplotlib import style
from PIL.Image import open as open_image

from betahat._errors import BetahatError
from betahat._inference.estimate import Estimate
from betahat._report.plots import canvas, default_plan, plan
from betahat._report.plots.series import Panel, Scatter, gather
from betahat._sources.chunk import Source

_LARGE = 4.2, 3.3  # inches: the lettering is legible when this fills a phone
_SMALL = 3.2, 2.6  # of each picture in a strip of three
_STRIPS = "steps", "added-variable", "predictors"  # which page.html lays out in threes
_MOST_VECTORS = 200  # more marks than this are smaller as a bitmap
_BITMAP = re.compile(r'(?<=<image xlink:href="data:image/png;base64,)[^"]+')
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "betahat"}  # real text, and repeatable files


class Image(NamedTuple):
    address: str  # a data: URL
    description: str
    width: int
    height: int


def _kinds(
    estimate: Estimate, source: Source | None, first: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The kinds that go with the fit's default one."""
    model = estimate.model
    slopes = model.rank - model.intercept
    if first == "means" or (first == "line" and model.coding.factors):
        yield "contrasts", {}
    if first == "observed" and (model.coding.factors or not all(model.design.plain[: model.p])):
        yield "means", {}
    elif first in ("means", "event-study") and source:
        yield "observed", {}
    if source and first == "line" and slopes == 1 and model.intercept and not model.coding.factors:
        yield from (("regression-to-mean", {}), ("steps", {}))
    else:
        yield "coefficients", {"standardised": slopes > 1 and estimate.stats.sst > 0, "most": 12}
    # With instruments, the residuals are expected to vary with the predictors and the fit.
    if source and model.minimises_sse:
        yield from ((kind, {}) for kind in ("residuals", "qq", "scale-location", "leverage"))
        if slopes > 1:
            yield from (("added-variable", {}), ("predictors", {}))


def _images(kind: str, panels: list[Panel], scatters: Iterator[Scatter | None]) -> list[Image]:
    is_small = kind in _STRIPS and len(panels) not in (1, 2, 4)
    width, height = _SMALL if is_small else _LARGE
    axes = [canvas.new_axes(1, (width, p.height or height))[0] for p in panels]
    for ax, panel in zip(axes, panels, strict=True):  # first, as a panel may rescale earlier ones
        panel.draw(ax, next(scatters))
    return list(map(_image, axes))


def _with_palette(bitmap: re.Match[str]) -> str:
    """An embedded bitmap in 64 colours, which is a fraction of its size in full colour."""
    smaller = io.BytesIO()
    open_image(io.BytesIO(b64decode(bitmap[0]))).quantize(64).save(smaller, "png")
    return b64encode(smaller.getvalue()).decode()


def _image(ax: Any) -> Image:
    for marks in ax.collections:
        marks.set_rasterized(len(marks.get_offsets()) + len(marks.get_paths()) > _MOST_VECTORS)
    figure, text = canvas.figure_of(ax), io.StringIO()
    figure.savefig(
        text, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    svg = _BITMAP.sub(_with_palette, text.getvalue())
    address = "data:image/svg+xml," + quote(svg[svg.index("<svg") :], safe=" /:;=,+()")
    names = ax.get_title("left"), ax.get_ylabel(), ax.get_xlabel()
    description = " / ".join(filter(None, names)).replace(r"\$", "$").replace("\n", " ")
    return Image(address, description, *(round(96 * side) for side in figure.get_size_inches()))


def pictures(estimate: Estimate, source: Source | None) -> dict[str, list[Image]]:
    """The pictures of one response by kind. One pass gathers all their scatters."""
    plans, first = {}, ""
    with suppress(BetahatError):
        first, panels = default_plan(estimate, source)
        plans[first] = panels
    for kind, options in _kinds(estimate, source, first):
        with suppress(BetahatError):  # undefined for this fit, as its notes say
            plans[kind] = plan(kind, estimate, source, **options)
    scatters = iter(gather(estimate, source, [p.series for own in plans.values() for p in own]))
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        return {kind: _images(kind, own, scatters) for kind, own in plans.items()}
