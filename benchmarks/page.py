"""Results as Markdown tables and a chart, and their places in docs/benchmarks.md."""

import math
import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from processes import BASELINE, execute
from timing import OURS, Job, Result

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
HEADER = "| Job | betahat | Peer | Its time | Ratio | Goal |\n|---|--:|---|--:|--:|---|"
LIBRARIES = (
    "numpy polars pandas statsmodels scikit-learn scikit-learn-intelex polars-ds polars-ols "
    "pyfixest wildboottest dask pyspark duckdb adbc-driver-postgresql"
)


def _time(result: Result, name: str) -> str:
    seconds, remark = result.seconds(name), result.remarks.get(name, "").replace("|", r"\|")
    if math.isnan(seconds):
        return remark
    text = f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
    return f"{text} ({remark})" if remark else text


def _verdict(margin: float) -> str:
    return "not judged" if math.isnan(margin) else "met" if margin >= 0 else "**missed**"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |".replace("  ", " ")


def rows(job: Job, results: dict[str, Result]) -> str:
    """A row for each peer. The first also has betahat's time and the goals."""
    result = results[job.name]
    if OURS not in result.best:
        return _row(job.name, _time(result, OURS), "", "", "", "")
    goals = "; ".join(f"{g.text}: {_verdict(g.margin(result, results))}" for g in job.goals)
    name, ours, lines = job.name, _time(result, OURS), []
    for peer in result.peers:
        ratio = f"{result.ratio(peer):.2f}" if peer in result.best else ""
        lines.append(_row(name, ours, peer, _time(result, peer), ratio, goals))
        name = ours = goals = ""
    return "\n".join(lines) or _row(name, ours, "", "", "", goals)


def memory_table(results: dict[str, Result]) -> str:
    lines = ["| Job | betahat, MB | Peers, MB |", "|---|--:|---|"]
    for name, result in results.items():
        peaks = {who: f"{run.peak_mb:,.0f}" for who, run in result.best.items() if run.peak_mb}
        if ours := peaks.pop(OURS, None):
            lines.append(_row(name, ours, "; ".join(f"{who} {mb}" for who, mb in peaks.items())))
    return "\n".join(lines)


def setting() -> str:
    versions = [f"Python {platform.python_version()}"]
    for library in LIBRARIES.split():
        with suppress(PackageNotFoundError):
            versions.append(f"{library} {version(library)}")
    for package in "fixest", "data.table", "glmnet", "leaps":
        with suppress(RuntimeError, ModuleNotFoundError):
            lines, _, _ = execute(
                "Rscript", "-e", f"writeLines(format(packageVersion('{package}')))"
            )
            versions.append(f"{package} {lines[0]}")
    processor = platform.machine()
    with suppress(OSError, TypeError):  # Only Linux names the model, and not on every processor.
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    machine = f"{os.cpu_count()} cores ({processor}, {platform.system()})"
    return f"Measured on {machine}, with {', '.join(versions)}."


def draw(results: dict[str, Result], path: Path) -> None:
    """Bars of each job's time, beside that of its fastest peer."""
    from matplotlib.figure import Figure

    bars = {}
    for name, result in results.items():
        peers = [peer for peer in result.best if peer not in (OURS, BASELINE)]
        if OURS in result.best and peers:
            bars[name] = result, min(peers, key=result.seconds)
    figure = Figure(figsize=(10, 0.42 * len(bars) + 1), layout="constrained")
    ax = figure.subplots(subplot_kw={"xlabel": "Seconds, from a new process to a printed result"})
    for place, (result, peer) in enumerate(bars.values()):
        for offset, who, colour in (-0.2, OURS, "#1f6fb2"), (0.2, peer, "0.7"):
            bar = ax.barh(place + offset, result.seconds(who), 0.4, color=colour)
            ax.bar_label(bar, [f"{result.seconds(who):.2f}  {who}"], padding=3, fontsize=8)
    ax.set_yticks(range(len(bars)), list(bars), fontsize=8)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def replace(marker: str, text: str) -> None:
    """Put `text` between the page's comments `<!-- marker -->` and `<!-- end -->`."""
    start, end = f"<!-- {marker} -->\n", "<!-- end -->"
    before, rest = PAGE.read_text("utf-8").split(start)
    PAGE.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}", "utf-8")


def write(sections: dict[str, list[Job]], results: dict[str, Result]) -> None:
    whole = {job.name: results[job.name] for job in sections["Whole processes"]}
    draw(whole, PAGE.parent / "images" / "speed.png")
    parts = [setting(), "![The time of each whole process, beside its peer's](images/speed.png)"]
    for title, jobs in sections.items():
        parts += f"### {title}", "\n".join([HEADER, *(rows(job, results) for job in jobs)])
    replace("speed", "\n\n".join([*parts, "### Peak memory", memory_table(whole)]))
