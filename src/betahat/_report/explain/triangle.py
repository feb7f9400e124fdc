"""The picture of a projection, in characters and as SVG. It holds none of the users' text."""

from __future__ import annotations

from math import atan2, cos, sin
from typing import NamedTuple

from betahat._report.explain.formula import figure_text

_SVG = """<svg viewBox="0 {top:.0f} 470 {height:.0f}" width="470" role="img" font-size="14" \
style="max-width:100%;height:auto" aria-label="A right-angled triangle of {y}, {fitted} and \
{residual}">
<path d="M5 38L65 -26H465L405 38Z" fill="#2b6cb0" opacity=".12"/>
<g fill="none" stroke="currentColor" stroke-width="2" stroke-linecap="round">
<path d="M{x:.0f} -12h-12v12" stroke-width="1"/><path d="M100 0L{x:.0f} {up:.0f}"/>
<path d="M{x:.0f} 0V{up:.0f}" stroke-dasharray="5 5"/>
<path d="M100 0H{x:.0f}" stroke="#d9480f" stroke-width="3"/></g>
<g fill="currentColor"><circle cx="{x:.0f}" cy="{up:.0f}" r="4"/>
<text x="{across:.0f}" y="{middle:.0f}" dx="-10" dy="-8" text-anchor="end">{y}</text>
<text x="{x:.0f}" y="{middle:.0f}" dx="10">{residual}</text>
<text x="{across:.0f}" y="21" text-anchor="middle" fill="#d9480f">{fitted}</text>
<text x="398" y="30" text-anchor="end" font-size="12" opacity=".7">every possible fit</text>
</g></svg>"""


class Triangle(NamedTuple):
    """The lengths of the sides of the right-angled triangle y = fitted + residual."""

    y: float
    fitted: float
    residual: float

    def _labels(self) -> dict[str, str]:
        return {name: f"{name} {figure_text(side)}" for name, side in self._asdict().items()}

    def _legs(self, hypotenuse: float) -> tuple[int, int]:
        """To scale, except that a thin triangle is widened until it can be seen."""
        angle = min(max(atan2(self.residual, self.fitted), 0.4), 1.3)
        return round(hypotenuse * cos(angle)), round(hypotenuse * sin(angle))

    def text(self) -> list[str]:
        (across, up), labels = self._legs(10), self._labels()
        width, margin = 2 * across, len(labels["y"]) + 6  # a character is half as wide as tall
        lines = [" " * (margin + width) + "*"]
        for row in range(up - 1, 0, -1):
            start, is_middle = round(width * row / up), row == (up + 1) // 2
            left = f"{labels['y'] * is_middle}  .".rjust(margin + min(start, width - 1) + 1)
            lines.append(f"{left:{margin + width}}|" + f"  {labels['residual']}" * is_middle)
        base = f"o{'-' * (width - 1)}+  right angle"
        return [*lines, " " * margin + base, " " * margin + labels["fitted"]]

    def svg(self) -> str:
        across, up = self._legs(220)
        return _SVG.format(
            x=100 + across,
            up=-up,
            across=100 + across / 2,
            middle=-up / 2,
            top=-up - 12,
            height=up + 54,
            **self._labels(),
        )
