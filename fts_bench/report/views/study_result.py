"""What the results of all studies share: the order of their parts, their notes and their runs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fts_bench.core.records import RunRecord
from fts_bench.report.blocks import Block, Curves, Notes, Section, Table, said_once
from fts_bench.report.origin import Origin
from fts_bench.report.tables.learned import learned_tables
from fts_bench.report.tables.means import errors_in_target_units, learning_rates
from fts_bench.report.views import records
from fts_bench.report.views.result import Result
from fts_bench.report.wording import caveats, setting
from fts_bench.studies.study import Study
from fts_bench.util.phrases import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_LEARNED = 12  # values; more of them wait for --details


def framed(study: Study, blocks: Sequence[Block], captioned: bool = True) -> list[Block]:
    """With the study's caption on the first table, and its warning in every title."""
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
    """Tables for a paper, with all that a reader of them alone must know."""
    first, *others = tables
    first = replace(first, title=f"{first.title}, on {setting.data_title(study)}")
    changes = [note for task in study.tasks for note in task.notes]
    lines = [*notes, *setting.tuned_rates(study), *caveats.warnings(study), *changes]
    return framed(study, [first, *others, Notes(lines)])


def captioned_figure(study: Study, figure: "Figure", title: str) -> "Figure":
    from fts_bench.report.render.plots import captioned

    caption = f"{title} {' · '.join(setting.caption(study))}."
    return captioned(figure, caption, caveats.warnings(study))


class StudyResult(Result):
    origin: Origin = Origin()

    def __init__(self, study: Study) -> None:
        self.study = study
        self.labels = {activation.name: activation.label for activation in study.activations}

    @property
    def runs(self) -> list[RunRecord]:
        return self.study.records

    @abstractmethod
    def answer(self) -> list[str]:
        """What the study found, line by line."""

    @abstractmethod
    def tables(self, in_full: bool) -> list[Block]:
        """The command's own: a summary, or with --details all of them."""

    @abstractmethod
    def _tables_for_print(self) -> list[Table]: ...

    def _advice(self) -> list[str]:
        """What to do for a better answer."""
        if caveats.divergence_notes(self.study):
            return ["A lower --lr may keep runs from diverging."]
        return []

    def _analysis(self) -> list[str]:
        """The methods paragraph's sentences on what was made of the runs."""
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
        """The last lines. A smoke run draws no conclusion."""
        study = self.study
        if study.smoke:
            return Notes([*caveats.partial_notes(study), caveats.smoke_note(study)], lead=True)
        doubts = [*caveats.partial_notes(study), *caveats.faults(study), *caveats.limits(study)]
        return Notes([*self.answer(), *doubts], lead=True)

    def _all_tables(self, in_full: bool) -> list[Block]:
        study, learned = self.study, learned_tables(self.study)
        tables = [*self.tables(in_full), *errors_in_target_units(study)]
        if in_full:
            return [*tables, *learning_rates(study), *learned]
        return [*tables, *(table for table in learned if len(table.rows) <= _FEW_LEARNED)]

    def _remarks(self, in_full: bool) -> Notes:
        study = self.study
        lines = [f"{f.activation} failed on {f.model}: {f.error}." for f in study.failures]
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
        tables = [*self._tables_for_print(), *errors_in_target_units(self.study)]
        return standing_alone(self.study, tables, self._notes_for_print())

    def _notes_for_print(self) -> list[str]:
        return []

    def sections(self) -> list[Section]:
        summary = self._all_tables(in_full=False)
        shown = [replace(each, compact=None) for each in summary if isinstance(each, Table)]
        further = [block for block in self._all_tables(in_full=True) if block not in shown]
        return [
            Section("Verdict", [self.ending()]),
            Section("Tables", framed(self.study, [*summary, self._remarks(in_full=True)])),
            Section("Details", framed(self.study, further, captioned=False), folded=True),
            Section("Figures", figures=[self._figure()]),
            Section("Methods", [Notes([self.methods]), self.origin]),
        ]

    def run_rows(self) -> list[dict[str, Any]]:
        """One flat record for each run."""
        return [records.of_run(self.study, run) for run in self.runs]

    def to_json(self) -> dict[str, Any]:
        words = {"conclusion": self.conclusion or None, "methods": self.methods}
        return self.origin.to_json() | records.of_study(self.study) | words
