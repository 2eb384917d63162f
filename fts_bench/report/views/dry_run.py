"""The result of --dry-run: the runs that a study would train and reuse, and its time."""

from collections.abc import Sequence
from typing import Any, NoReturn

from fts_bench.report.blocks import Block, Cell, Notes, Table
from fts_bench.report.origin import Origin
from fts_bench.report.views.result import Result
from fts_bench.studies.design import Design
from fts_bench.studies.dry_run import TaskForecast
from fts_bench.studies.procedures.forecast import duration_in_words
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count


class DryRunResult(Result):
    """`to_train`, `reused` and `seconds` are totals over the tasks. `rows()` has each task's."""

    origin: Origin = Origin()

    def __init__(self, design: Design, forecasts: Sequence[TaskForecast]) -> None:
        self._design = design
        self._forecasts = forecasts
        self.to_train = sum(forecast.to_train for forecast in forecasts)
        self.reused = sum(forecast.reused for forecast in forecasts)
        seconds = [forecast.seconds for forecast in forecasts]
        self.seconds = None if None in seconds else sum(filter(None, seconds))

    def blocks(self) -> list[Block]:
        rows = []
        for forecast in self._forecasts:
            counts = f"{forecast.to_train:,}", f"{forecast.reused:,}"
            texts = forecast.task.label, *counts, _time(forecast.seconds)
            rows.append([Cell(text) for text in texts])
        table = Table("Dry run", ["Task", "Runs to train", "Runs reused", "Time"], rows)
        return [table, Notes(self._conclusion(), lead=True)]

    def _conclusion(self) -> list[str]:
        if not self.to_train:
            lines = ["Every run is in the store, so nothing would be trained."]
        elif self.seconds is None:
            lines = [f"This would train {count(self.to_train, 'run')}, of unknown length."]
        else:
            time = duration_in_words(self.seconds)
            lines = [f"This would train {count(self.to_train, 'run')}, in about {time}."]
        tasks = [forecast.task for forecast in self._forecasts]
        if self.to_train and any(task.tuning_objective for task in tasks):
            lines.append("The number of tuning runs is an estimate.")
        if self._design.max_seeds:
            lines.append(f"--until-decided may add seeds, up to {self._design.max_seeds}.")
        if any(task.smoke for task in tasks):
            lines.append("It would be a smoke run on a bundled sample, with no verdict.")
        return [*lines, "A dry run writes no files."]

    def rows(self) -> list[dict[str, Any]]:
        return [
            forecast.task.names
            | {
                "to_train": forecast.to_train,
                "reused": forecast.reused,
                "seconds": forecast.seconds,
            }
            for forecast in self._forecasts
        ]

    def to_json(self) -> dict[str, Any]:
        totals = {"to_train": self.to_train, "reused": self.reused, "seconds": self.seconds}
        return self.origin.to_json() | {"dry_run": True, **totals, "columns": self.rows()}

    def _figure(self) -> NoReturn:
        raise InputError("A dry run has no figure. Run the study without dry_run.")


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return duration_in_words(seconds) if seconds else "none"
