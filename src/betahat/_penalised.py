"""`PenalisedFit`, the result of `lasso` and `ridge`.

It wraps a `Fit`, and offers only those of its members that hold for shrunken slopes.
"""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

from betahat._core.dd import Floats
from betahat._fit import Fit
from betahat._inference.covariance import Covariance, FittedBlock
from betahat._models import combine
from betahat._models.penalised.model import PenalisedModel
from betahat._models.penalised.tuning import updated
from betahat._report import penalised
from betahat._report.labelled import Labelled
from betahat._sources.chunk import Source, table_for

if TYPE_CHECKING:
    from betahat._report.explain import Explanation


@dataclass(frozen=True, repr=False, eq=False)
class PenalisedFit:
    """A lasso, ridge or elastic net. It is immutable; print it for a summary.

    It has no standard errors or tests, as the penalty biases the slopes on purpose.
    """

    _fit: Fit

    @staticmethod
    def of(model: PenalisedModel, source: Source | None) -> PenalisedFit:
        return PenalisedFit(Fit((FittedBlock(model, Covariance()),), source, (0,)))

    @property
    def _model(self) -> PenalisedModel:
        return cast(PenalisedModel, self._fit._model)

    if not TYPE_CHECKING:  # a type checker would take any name for a member

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(
                f"A PenalisedFit has no {name!r}, nor any standard errors or tests. Print it for a "
                "summary, or see coef, path() for the cross-validated errors, and score(new)."
            )

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._fit.formula

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return self._fit.names

    @property
    def coef(self) -> Labelled:
        """The coefficients in the data's units; exactly 0 for a column that the lasso left out."""
        return self._fit.coef

    @property
    def penalty(self) -> float:
        """The penalty that was given or chosen."""
        return self._model.penalty

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was left out, was assumed or looks wrong."""
        return list(penalised.notes(self._model))

    def table(self) -> Any:
        """One row per coefficient: `term, coef, std_coef`."""
        return table_for(self._fit._source, penalised.coefficients(self._model))

    def path(self) -> Any:
        """One row per penalty that was tried: `penalty, nonzero, cv_rmse, cv_se`.

        `nonzero` counts the slopes when all the rows are fitted. `cv_rmse` pools the held-out rows,
        and `cv_se` is how far it rises if their mean squared error rises by 1 standard error.
        """
        return table_for(self._fit._source, penalised.path(self._model))

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values that are valid JSON, with None for NaN."""
        return penalised.plain_values(self._model)

    def predict(self, new: Any, *, unseen: str = "error", scale: str = "model") -> Any:
        """Predict for any data that `ols` accepts, as `Fit.predict` does."""
        return self._fit.predict(new, unseen=unseen, scale=scale)

    def score(self, new: Any, y: Any = None, **options: Any) -> Any:
        """The `rmse` and `r2` of the predictions for new rows, as `Fit.score` gives them."""
        return self._fit.score(new, y, **options)

    def fitted(self) -> Floats:
        """The fitted values in the input's order; NaN in rows that were left out."""
        return self._fit.fitted()

    def residuals(self) -> Floats:
        """Observed less fitted, unweighted, in the input's order; NaN in rows left out."""
        return self._fit.residuals()

    def explain(self, most: int = 12) -> Explanation:
        """How the penalty changes the equations in the correlations, with this fit's numbers."""
        return self._fit.explain(most)

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Any:
        """A Matplotlib figure of the slopes' "path", of the cross-validated "error", or of both."""
        from betahat._report.plots.penalties import draw

        return draw(self._model, kind, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without any rows, to a JSON file that `load` reads."""
        self._fit.save(path)

    def update(self, data: Any, *, progress: bool | None = None) -> PenalisedFit:
        """A new fit of the earlier rows and these together.

        A tuned penalty is chosen again, as if all the rows had come at once. It stays, with a note,
        for a saved or pickled model, which holds no sums of folds; after `keep_together` or
        `forward`; and with more than about 650 columns.
        """
        self._fit._known.require("update()")
        held = combine.Part.of("", self._fit._blocks, self._fit._source)
        return self.of(*updated(held, self._model, data, progress))

    def __repr__(self) -> str:
        return penalised.as_text(self._model)

    def _repr_html_(self) -> str:
        return penalised.as_html(self._model)


def unwrapped(result: Any) -> Any:
    """The `Fit` inside a penalised fit, for code that serves every kind; or else the result."""
    return result._fit if isinstance(result, PenalisedFit) else result
