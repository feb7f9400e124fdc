"""Figures that need no display, their look, and users' text on them."""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.registry import BackendFilter, backend_registry
from matplotlib.figure import Figure

from betahat._errors import BetahatError
from betahat._files import atomic_path
from betahat._report.markup import NAME_BREAKS
from betahat._report.text import plain

INK, MUTED, RULE, GRID = "#1f2933", "#5f6b7a", "#b8c0cc", "#eceff3"
BLUE, ORANGE = "#2b6cb0", "#d9480f"
# Told apart under the common kinds of colour blindness.
PALETTE = (BLUE, ORANGE, "#009e73", "#9c5fb5", "#c99700", "#3fa9dd", "#cc79a7", "#555555")

_MOST_HELD = 10  # figures that pyplot keeps where it cannot show them
_WIDE_FONTS = (
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "PingFang SC",
    "Microsoft YaHei",
    "Yu Gothic",
    "Malgun Gothic",
    "Arial Unicode MS",
    "WenQuanYi Zen Hei",
)


class Picture(Figure):
    """A figure that shows itself in a notebook or a window, whether or not pyplot holds it."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook is about to show this figure, so pyplot must not as the cell ends."""
        if (pyplot := _pyplot()) and pyplot.get_backend().endswith("inline"):
            pyplot.close(self)
        return {}

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=192)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window."""
        from matplotlib import pyplot

        if self.canvas.manager is None:
            canvas = pyplot.figure(figsize=tuple(self.get_size_inches())).canvas
            canvas.figure = self
            self.set_canvas(canvas)
        pyplot.show()


def _pyplot() -> Any:
    """pyplot, if the program uses it and this is the one thread in which that is safe."""
    is_main = threading.current_thread() is threading.main_thread()
    return sys.modules.get("matplotlib.pyplot") if is_main else None


def _for_user(**options: Any) -> Picture:
    """A figure that `pyplot.show()` will show, in a program that uses pyplot."""
    if not (pyplot := _pyplot()):
        return Picture(**options)
    if pyplot.get_backend().lower() in backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE):
        # No window will ever be closed, so pyplot would hold every figure of a server for good.
        held = [f for f in map(pyplot.figure, pyplot.get_fignums()) if isinstance(f, Picture)]
        for figure in held[: 1 - _MOST_HELD]:
            pyplot.close(figure)
    return pyplot.figure(FigureClass=Picture, **options)


def new_axes(
    count: int = 1, size: tuple[float, float] | None = None, new: Callable[..., Figure] = Picture
) -> list[Axes]:
    """`count` axes on a new figure; `size` is that of each, in inches."""
    columns = 2 if count == 4 else min(count, 3)
    rows = ceil(count / columns)
    width, height = size or ((6.4, 4.4) if count == 1 else (4.0, 3.3))
    figure = new(figsize=(width * columns, height * rows), facecolor="white", layout="constrained")
    axes = [figure.add_subplot(rows, columns, j + 1, facecolor="white") for j in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(RULE)
        ax.tick_params(color=RULE, labelcolor=MUTED, labelsize=9, length=3)
        ax.grid(True, color=GRID, linewidth=0.8)
        ax.set_axisbelow(True)
        ax.locator_params(nbins=7, steps=[1, 2, 5, 10])
        for axis in ax.xaxis, ax.yaxis:
            axis.label.set_color(INK)
    return axes


def axes_for(ax: Any, count: int = 1, size: tuple[float, float] | None = None) -> list[Axes]:
    """The user's `ax=`, which is not restyled, or new axes."""
    if ax is None:
        return new_axes(count, size, _for_user)
    axes = list(np.ravel(np.asarray(ax, object)))
    if not all(isinstance(one, Axes) for one in axes):
        raise BetahatError(f"ax= takes Matplotlib axes, not {type(ax).__name__}.")
    if len(axes) < count:
        raise BetahatError(
            f"This plot has {count} panels, so ax= needs {count} axes and got {len(axes)}. "
            "Pass more, or leave ax= out."
        )
    return axes[:count]


def figure_of(ax: Axes) -> Any:
    """The whole figure, also for axes in a subfigure."""
    return ax.figure.figure


def label(text: str, most: int = 60) -> str:
    """Users' text as Matplotlib must be given it to show it as typed, cut to `most` characters."""
    text = plain(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


@cache
def _fallback_fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in _WIDE_FONTS if name in installed]


def lettering() -> dict[str, Any]:
    """Properties for text that holds users' names: never TeX, and fonts for other scripts."""
    return {"usetex": False, "fontfamily": [*rcParams["font.family"], *_fallback_fonts()]}


def _inches(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width / figure_of(ax).dpi, ax.bbox.height / figure_of(ax).dpi


def title_room(ax: Axes) -> int:
    """About how many characters fit in the title."""
    return max(int(11.5 * _inches(ax)[0]), 24)


def wrapped(text: str, room: int, most: int = 3) -> str:
    """Like `label`, on up to `most` lines of about `room` characters. Words stay whole."""
    lines = [""]
    for word in NAME_BREAKS.split(plain(text)):
        if lines[-1] and len(lines[-1] + word.rstrip()) > room and len(lines) < most:
            lines.append("")
        lines[-1] += word
    return "\n".join(label(line.rstrip(), room + 8) for line in lines)


def describe(ax: Axes, title: str, x: str, y: str) -> None:
    """Set the title and the axis labels, from unescaped text."""
    room, (across, up) = title_room(ax), (max(int(14 * side), 30) for side in _inches(ax))
    style = {"color": ax.xaxis.label.get_color(), **lettering()}
    size = np.clip(10.5 * room / max(len(title), 1), 8, 10.5)
    title = label(title, int(room * 10.5 / 8))
    ax.set_title(title, loc="left", fontsize=size, fontweight="bold", **style)
    ax.set_xlabel(wrapped(x, across), fontsize=10, **style)
    ax.set_ylabel(wrapped(y, up), fontsize=10, **style)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """A legend from unescaped names, in room made above what is drawn so that it hides nothing."""
    width, height = _inches(ax)
    lengths = [0.42 + 0.062 * min(len(name), 40) for name in names]
    columns = len(names) if sum(lengths) < 1.08 * width else max(int(width / max(lengths)), 1)
    spacing = {"handlelength": 1.4, "handletextpad": 0.5, "columnspacing": 1.1, "borderpad": 0.2}
    # Matplotlib would leave out names that start with an underscore, so they are set afterwards.
    box = ax.legend(
        handles, ["-"] * len(names), loc="upper left", ncols=columns, fontsize=8.5, **spacing
    )
    box.get_frame().set(facecolor=ax.get_facecolor(), edgecolor="none")
    box.set_in_layout(False)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=label(name, 40), color=ax.xaxis.label.get_color(), **lettering())
    share = min((0.04 + 0.18 * ceil(len(names) / columns)) / height, 0.5)
    low, high = ax.get_ylim()
    ax.set_ylim(low, low + (high - low) / (1 - share), auto=None)


def image_format(path: str | PathLike[str]) -> str:
    """The format that a file's name asks for."""
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise BetahatError(
            f"Cannot tell a picture format from the name {str(path)!r}. "
            "End it in .png, .svg or .pdf."
        )
    return suffix


def save_figure(figure: Figure, path: str | PathLike[str]) -> None:
    """Write a figure whole or not at all, in the format that the name asks for."""
    kind = image_format(path)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=160)
