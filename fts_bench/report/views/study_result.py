"""`StudyResult` is the base class of the results of train, compare, sweep, suite and converge.

A subclass supplies its tables and its answer. This class adds the caption, notes, caveats and
methods paragraph, and puts them in order for each format. A *smoke run* is a study on a small
bundled sample, from which nothing is concluded.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.records import RunRecord
from fts_bench.report.blocks import Block, Curves, Notes, Section, Table, said_once
from fts_bench.report.origin import Origin
from fts_bench.report.tables.layers import layer_tables
from fts_bench.report.tables.learned import learned_tables
from fts_bench.report.tables.means import errors_in_target_units, learning_rates, weight_counts
from fts_bench.report.views import records
from fts_bench.report.views.result import Result
from fts_bench.report.wording import caveats, setting
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_LEARNED = 12  # values; more of them wait for --details


def framed(study: Study, blocks: Sequence[Block], captioned: bool = True) -> list[Block]:
    """Return the blocks with the study's caption, shown once, and any warning in every title."""
    prefix = setting.title_prefix(study)
    caption = setting.caption(study) if captioned else []
    done: list[Block] = []
    for block in blocks:
        if isinstance(block, Table):
            block = block.framed(prefix, caption)
        elif isinstance(block, Curves):
            block = replace(block, title=prefix + block.title)
        done.append(block)
    return said_once(done)


def standing_alone(study: Study, tables: Sequence[Table], notes: Sequence[str] = ()) -> list[Block]:
    """Return tables for a paper, with the caption and the caveats that must go with them."""
    first, *others = tables
    if any(task.data.name for task in study.tasks):  # a training loop's data is unknown
        first = replace(first, title=f"{first.title}, on {setting.data_title(study)}")
    changes = [note for task in study.tasks for note in task.notes]
    lines = [*notes, *setting.tuned_rates(study), *caveats.warnings(study), *changes]
    return framed(study, [first, *others, Notes(lines)])


def captioned_figure(study: Study, figure: "Figure", title: str) -> "Figure":
    """Return the figure with `title` and the study's settings as its caption, and any warnings."""
    from fts_bench.report.render.plots import captioned

    caption = f"{title} {' · '.join(setting.caption(study))}."
    return captioned(figure, caption, caveats.warnings(study))


class StudyResult(Result):
    """The result of a command that trains networks. `study` holds its runs."""

    origin: Origin = Origin()

    def __init__(self, study: Study) -> None:
        self.study = study
        self.labels = {activation.name: activation.label for activation in study.activations}

    @property
    def runs(self) -> list[RunRecord]:
        return self.study.records

    @abstractmethod
    def answer(self) -> list[str]:
        """Return what the study found, line by line."""

    @abstractmethod
    def tables(self, in_full: bool) -> list[Block]:
        """Return this command's tables: a summary, or with `in_full` (--details) all of them."""

    @abstractmethod
    def _tables_for_print(self) -> list[Table]: ...

    def _advice(self) -> list[str]:
        """Return sentences on what the user could change to get a better answer."""
        if caveats.divergence_notes(self.study) and self.study.tasks[0].has_learning_rate:
            return ["A lower --lr may keep runs from diverging."]
        return []

    def _analysis(self) -> list[str]:
        """Return the methods paragraph's sentences on how the runs were analysed."""
        return []

    def _explains_faults(self) -> bool:
        """Whether a summary says when runs diverged, and why some may not have learned."""
        return True

    @property
    def _subject(self) -> str:
        return listing(list(self.labels.values()))

    @property
    def title(self) -> str:
        study = self.study
        return f"{setting.title_prefix(study)}{self._subject} on {setting.data_title(study)}"

    @property
    def methods(self) -> str:
        return setting.methods(self.study, self._analysis())

    def setting(self) -> str:
        """The caption: data, networks, training, seeds, device, and what was read."""
        return " · ".join(setting.caption(self.study))

    @property
    def conclusion(self) -> str:
        """What the study found, and how far that holds. Empty in a smoke run."""
        return "" if self.study.smoke else " ".join(self.ending().lines)

    def ending(self) -> Notes:
        """Return the report's last lines: the answer and its caveats. A smoke run has no answer."""
        study = self.study
        if study.smoke:
            return Notes([*caveats.partial_notes(study), caveats.smoke_note(study)], lead=True)
        doubts = [*caveats.partial_notes(study), *caveats.faults(study), *caveats.limits(study)]
        return Notes([*self.answer(), *doubts], lead=True)

    def _all_tables(self, in_full: bool) -> list[Block]:
        study, learned = self.study, learned_tables(self.study)
        tables = [*self.tables(in_full), *errors_in_target_units(study), *weight_counts(study)]
        tables += layer_tables(study, in_full)
        if in_full:
            return [*tables, *learning_rates(study), *learned]
        return [*tables, *(table for table in learned if len(table.rows) <= _FEW_LEARNED)]

    def _remarks(self, in_full: bool) -> Notes:
        study = self.study
        first_errors: dict[tuple[str, str], str] = {}
        for failure in study.failures:  # its other seeds usually fail in the same way
            first_errors.setdefault((failure.activation, failure.model), failure.error)
        lines = [
            f"{activation} failed on {model}: {error}."
            for (activation, model), error in first_errors.items()
        ]
        for run in self.runs:
            if run.engine_reason:
                lines.append(f"The {run.engine} engine was used, because {run.engine_reason}.")
        lines += records.notes(study)
        if in_full or self._explains_faults():
            lines += [*caveats.divergence_notes(study), *caveats.learning_notes(study)]
        return Notes([*lines, *self._advice()])

    def blocks(self) -> list[Block]:
        blocks = [*self._all_tables(self.details), self._remarks(self.details)]
        if self.details:
            blocks += [Notes([f"Methods: {self.methods}"]), self.origin]
        return [*framed(self.study, blocks), self.ending()]

    def for_print(self) -> list[Block]:
        study = self.study
        tables = [*self._tables_for_print(), *errors_in_target_units(study), *weight_counts(study)]
        tables += layer_tables(study, self.details)
        return standing_alone(study, tables, self._notes_for_print())

    def _notes_for_print(self) -> list[str]:
        return []

    def sections(self) -> list[Section]:
        summary = self._all_tables(in_full=False)
        shown = [replace(block, compact=None) for block in summary if isinstance(block, Table)]
        further = [block for block in self._all_tables(in_full=True) if block not in shown]
        return [
            Section("Verdict", [self.ending()]),
            Section("Tables", framed(self.study, [*summary, self._remarks(in_full=True)])),
            Section("Details", framed(self.study, further, captioned=False), folded=True),
            Section("Figures", figures=[self._figure(), *self._layer_figures()]),
            Section("Methods", [Notes([self.methods]), self.origin]),
        ]

    def _layer_figures(self) -> list["Figure"]:
        """Return the figure of the layers, if the command takes --layers and was given it."""
        return []

    def _figure_to_plot(self) -> "Figure":
        layer_figures = self._layer_figures()
        return layer_figures[0] if layer_figures else self._figure()

    def run_rows(self) -> list[dict[str, Any]]:
        """One flat record for each run."""
        return [records.of_run(self.study, run) for run in self.runs] + records.left_out(self.study)

    def to_json(self) -> dict[str, Any]:
        words = {"conclusion": self.conclusion or None, "methods": self.methods}
        return self.origin.to_json() | records.of_study(self.study) | words
