"""Users' code that hears of a run's steps and evaluations, and may end it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rollick.errors import UsageError
from rollick.runs.run import Run

Record = Mapping[str, Any]


class Callback:
    """Override what you need. Returning True from `on_step` or `on_evaluation` makes that step the last."""

    def on_start(self, run: Run, step: int) -> None:
        """The model has loaded. `step` is the last one made, which is 0 unless the run resumes."""

    def on_step(self, run: Run, record: Record) -> bool | None:
        """`record` is the step's line of metrics.jsonl."""
        return None

    def on_evaluation(self, run: Run, record: Record) -> bool | None:
        """`record` is a line of evals.jsonl. All the sets of that step are there by now."""
        return None

    def on_end(self, run: Run, error: BaseException | None) -> None:
        """`error` is what stopped the run, which may be Ctrl-C, or None if it has finished."""


@dataclass(frozen=True)
class EachStep(Callback):
    function: Callable[[Run, Record], Any]

    def on_step(self, run: Run, record: Record) -> bool | None:
        return self.function(run, record)


@dataclass(frozen=True)
class EarlyStopping(Callback):
    """Ends a run once `patience` evaluations in a row have not beaten the best by more than `min_delta`.

    It goes by the mean reward over the held-out sets, as the choice of the best checkpoint does.
    """

    patience: int = 3
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        if self.patience < 1 or self.min_delta < 0:
            raise UsageError("Early stopping needs a patience of at least 1, and a min_delta of at least 0.")

    def on_evaluation(self, run: Run, record: Record) -> bool:
        best, waited = -math.inf, 0
        for score in run.scores().values():
            best, waited = (score, 0) if score > best + self.min_delta else (best, waited + 1)
        return waited >= self.patience
