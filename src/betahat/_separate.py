"""One group's fits of responses that use different rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from betahat._core.dd import Floats
from betahat._design.design import ResponseSet
from betahat._fit import Fit, result
from betahat._models.batch.each_group import EachGroup
from betahat._models.batch.grouped import GroupedModel
from betahat._report.labelled import Labelled, position
from betahat._sources.chunk import Source


def group_fit(
    model: GroupedModel | EachGroup, group: int, sets: Sequence[ResponseSet], source: Source | None
) -> Any:
    """A group's `Fit`, or its `MultiFit` if the sets, which share rows, have several responses."""
    return result(*model.one(group, sets, source))


@dataclass(frozen=True, repr=False, eq=False)
class SeparateFits:
    """A fit for each response, on its own rows. `fits["y1"]` is one of them, a `Fit`.

    `coef`, `se`, `t` and `p` are coefficients x responses, as in a `MultiFit`.
    """

    _model: GroupedModel | EachGroup
    _group: int
    _source: Source | None
    _solved: dict[ResponseSet, Any] = field(default_factory=dict)  # the sets asked for so far

    @property
    def responses(self) -> list[str]:
        """The responses' names."""
        return list(self._model.estimates.responses)

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return list(self._model.estimates.names)

    def _labelled(self, figures: Floats) -> Labelled:
        return Labelled(figures[self._group].T, self.names, self.responses)

    def __getitem__(self, response: str | int) -> Fit:
        is_name = isinstance(response, str)
        at = position(str(response), self.responses) if is_name else range(len(self))[int(response)]
        own = next(own for own in self._model.sets if at in own)
        if own not in self._solved:
            self._solved[own] = group_fit(self._model, self._group, [own], self._source)
        return self._solved[own][own.index(at)] if own[1:] else self._solved[own]

    def __len__(self) -> int:
        return len(self._model.estimates.design.targets)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    if not TYPE_CHECKING:  # a type checker would take any name for a member

        def __getattr__(self, name: str) -> Any:
            if name in ("coef", "se", "t", "p"):
                return self._labelled(getattr(self._model.estimates, name))
            if not name.startswith("_") and hasattr(Fit, name):
                raise AttributeError(
                    "These responses were fitted separately, so choose one: "
                    f"fits[{self.responses[0]!r}].{name}."
                )
            return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return SeparateFits, (self._model, self._group, None)

    def __repr__(self) -> str:
        has_rows = self._model.estimates.nobs[self._group] > 0
        return "\n\n".join(
            repr(self[y]) if has_rows[y] else f"No rows are left to fit {name!r}."
            for y, name in enumerate(self.responses)
        )
