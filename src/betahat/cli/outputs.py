"""The files that `betahat fit` writes: checked before the fit, and written all or none."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import betahat as bh
from betahat._files import atomic_path, real_path
from betahat._report.compare import writer_for
from betahat._sources.files import paths
from betahat._store.disk import require_model_name
from betahat.cli import options
from betahat.cli.commands.compare import TableFile
from betahat.cli.questions import save_answers


class _TrialError(Exception):
    """Abandons a file that was begun only to learn whether it can be written."""


@dataclass(frozen=True)
class Outputs:
    table_file: TableFile = None
    save: Annotated[str | None, Option(metavar="FILE", help="Write the model as JSON.")] = None
    report: Annotated[str | None, Option(metavar="FILE", help="Write an HTML report.")] = None
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Write a picture: .png, .svg or .pdf.")
    ] = None
    plot_kind: Annotated[
        str | None, Option(metavar="KIND", help="For --plot: line, means, diagnostics...")
    ] = None
    plot_of: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Plot the means or contrasts of this variable; twice for two."),
    ] = None
    plot_by: Annotated[
        str | None, Option(metavar="NAME", help="Plot them within each level of this one.")
    ] = None

    @property
    def plot_options(self) -> dict[str, Any]:
        given = {"kind": self.plot_kind, "of": self.plot_of, "by": self.plot_by}
        return {name: value for name, value in given.items() if value}

    @property
    def named(self) -> dict[str, str]:
        """The paths that were given, by their options."""
        given = {
            "-o": self.table_file,
            "--save": self.save,
            "--report": self.report,
            "--plot": self.plot,
        }
        return {flag: path for flag, path in given.items() if path is not None}

    def require_possible(self, files: Sequence[str]) -> None:
        """Refuse what no fit of these files could write."""
        if self.plot_options and self.plot is None:
            raise bh.BetahatError(f"--plot-{min(self.plot_options)} needs --plot FILE.")
        if self.named:
            self._require_free(files)
        if self.table_file:
            writer_for(self.table_file)
        if self.save:
            require_model_name(self.save)
        if self.report:
            from betahat._report.page import require_page_name

            require_page_name(self.report)
        if self.plot:
            from betahat._report import plots

            plots.canvas.image_format(self.plot)
            kind = plots.kind_named(self.plot_kind or "coefficients")
            if kind not in ("coefficients", "event-study", "means", "contrasts"):
                require_rereadable(files, f"The {kind} plot")

    def _require_free(self, files: Sequence[str]) -> None:
        entries = (entry for file in files if "://" not in file for entry in paths.expand(file))
        taken = {real_path(entry.path): "an input" for entry in entries if entry.path}
        for flag, path in self.named.items():
            if path in ("", "-"):
                raise bh.BetahatError(f"{flag} needs the name of a file.")
            if (target := real_path(path)) in taken:
                raise bh.BetahatError(
                    f"{path} is also {taken[target]}, which {flag} would replace. Write elsewhere."
                )
            taken[target] = f"the file of {flag}"
            with suppress(_TrialError), atomic_path(path):
                raise _TrialError

    def write(self, result: Any, records: dict[str, Any] | None = None) -> None:
        with ExitStack() as drafts:  # they take their places only if nothing fails
            if self.plot:
                from betahat._report.plots import canvas, draw

                if isinstance(result, bh.PenalisedFit):
                    figure = result.plot()
                else:
                    figure = draw(result._estimates, result._source, **self.plot_options)
                canvas.save_figure(figure, drafts.enter_context(atomic_path(self.plot)))
            if self.table_file:
                save_answers(result, records, drafts.enter_context(atomic_path(self.table_file)))
            if self.report:
                result.report(drafts.enter_context(atomic_path(self.report)))
            if self.save:  # last, and not as a draft, because it locks its own path
                result.save(self.save)


def require_rereadable(files: Sequence[str], what: str) -> None:
    if paths.STANDARD_INPUT in files:
        raise bh.BetahatError(
            f"{what} reads the rows again, which standard input does not allow. Pass a file."
        )


writes_files = options.option_group("outputs", Outputs)
