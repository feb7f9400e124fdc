"""Rewrite the measured parts of docs/benchmarks.md, and its chart, from one run.

python benchmarks/page.py RESULTS.json
"""

import json
import re
import sys
from pathlib import Path

from matplotlib.figure import Figure
from timing import Outcome

DOCS = Path(__file__).parent.parent / "docs"


def milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def table(outcomes):
    lines = ["| Job | betahat, ms | Fastest peer | ms | Ratio |", "|---|--:|---|--:|--:|"]
    for outcome in outcomes:
        peer, ratio = outcome.fastest, f"{outcome.ratio:,.{int(outcome.ratio < 10)}f}"
        name = outcome.name.replace("|", r"\|").replace("*", r"\*")
        cells = name, milliseconds(outcome.ours), peer + " †" * (peer in outcome.disagree)
        cells += milliseconds(outcome.peers[peer]), f"**{ratio}**" if outcome.ratio < 1 else ratio
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(outcomes):
    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log"})
    for wins, colour in (True, "#1f6fb2"), (False, "#d9730d"):
        chosen = [o for o in outcomes if (o.ratio >= 1) == wins]
        x = [o.peers[o.fastest] * 1e3 for o in chosen]
        ax.scatter(x, [o.ratio for o in chosen], 18, colour, alpha=0.75, linewidths=0)
    ax.axhline(1, color="0.3", linewidth=0.8)
    ax.axhline(2, color="0.3", linewidth=0.8, linestyle=":")
    ax.set(xlabel="Time of the fastest peer, ms", ylabel="Times faster than that peer")
    ax.set_title(f"All {len(outcomes)} jobs; the dotted line is twice as fast", loc="left")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:,g}")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)


def main():
    run, suites = json.loads(Path(sys.argv[1]).read_text()), {}
    for result in run["results"]:
        if result["peers"]:
            suites.setdefault(result.pop("suite"), []).append(Outcome(**result))
    sections = [f"### {suite.capitalize()}\n\n{table(rows)}" for suite, rows in suites.items()]
    measured = "\n\n".join([run["setting"], *sections])
    page = DOCS / "benchmarks.md"
    place = r"(?s)(?<=<!-- measured -->\n).*(?=\n<!-- end -->)"
    page.write_text(re.sub(place, lambda _: measured, page.read_text()))
    chart([outcome for rows in suites.values() for outcome in rows])


if __name__ == "__main__":
    main()
