"""The result of `search`: the ranking, the finalists' verdicts, and the winner if there is one."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fts_bench.core.activation import Activation
from fts_bench.report.blocks import Block, Cell, Table
from fts_bench.report.views.compare import CompareResult
from fts_bench.report.views.study_result import captioned_figure
from fts_bench.report.wording import conclusion
from fts_bench.studies.search.candidates import Grid
from fts_bench.studies.search.race import Race
from fts_bench.studies.search.ranking import ranking, winner
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLACES_SHOWN = 10
_PLACES_SHOWN_IN_FULL = 100


class SearchResult(CompareResult):
    """A `CompareResult` of the finalists, with `ranking`, `winner` and `cost` besides.

    `winner` is text for `-a`, or None. `cost` is all the search's training, in full runs.
    """

    def __init__(
        self,
        study: Study,
        baselines: Sequence[Activation],
        margin: float | None,
        race: Race,
        grids: Sequence[Grid],
    ) -> None:
        """The candidates in `grids` are activations' names."""
        super().__init__(study, baselines, margin, rivals=baselines)
        self._race, self._grids = race, grids
        self.ranking = ranking(race, study)
        self.winner = None if study.partial else winner(self.ranking, study, self.overall)
        self.cost = round(race.cost, 1)

    @property
    def _last_stage(self) -> int:
        return len(self._race.stages) + 1

    @property
    def _candidate_count(self) -> int:
        """Of those that the user gave, without the rescaled ones that the search added."""
        added = sum(bool(entrant.rescaled_from) for entrant in self._race.entrants)
        return len(self.ranking) - added

    def _finalist(self, text: str) -> Activation:
        return next(own for own in self.study.activations if (own.argument or own.name) == text)

    def tables(self, in_full: bool) -> list[Block]:
        return [*super().tables(in_full), self._ranking_table(in_full)]

    def _ranking_table(self, in_full: bool) -> Table:
        (task,) = self.study.tasks
        metric = self.findings.metrics[task]
        shown = self.ranking[: _PLACES_SHOWN_IN_FULL if in_full else _PLACES_SHOWN]
        rows = []
        for number, place in enumerate(shown, 1):
            stage = "finalist" if place.stage == self._last_stage else str(place.stage or "none")
            score = place.status if place.status != "ok" else ""
            if place.validation is not None:
                score = metric.spell(place.validation)
            rows.append([Cell(text) for text in (str(number), place.activation, stage, score)])
        header = ["Rank", "Activation", "Stage", f"Race {metric.title}"]
        notes = ["Finalists are ranked by their means above, and the others by stage and score."]
        if self._race.stages:
            notes.append(f"The race used {self._race_setting()}. Its scores are no verdicts.")
        if len(shown) < len(self.ranking):
            notes.append(f"JSON and CSV have all {len(self.ranking):,} places.")
        title = f"Ranking of {count(self._candidate_count, 'candidate')}"
        return Table(title, header, rows, prose=(1, 2), notes=notes)

    @property
    def _raced_on_judged_score(self) -> bool:
        """True for a user's training loop that returns no validation score."""
        (task,) = self.study.tasks
        is_held_out = not task.is_external or self.study.has_validation_scores(task)
        return bool(self._race.stages) and not is_held_out

    def _race_setting(self) -> str:
        (task,) = self.study.tasks
        parts = ["separate seeds"]
        if not task.is_external:
            parts.append("held-out training examples")
        elif not self._raced_on_judged_score:
            parts.append(f"the {task.metric.phrase('validation')}")
        if task.has_learning_rate:
            at_first = "at first " if task.tuning_objective else ""
            parts.append(f"{at_first}a learning rate of {self._race.learning_rate:g}")
        return listing(parts)

    def _advice(self) -> list[str]:
        dropped = Counter(place.status for place in self.ranking if place.status != "ok")
        parts = [f"{number:,} {status}" for status, number in dropped.items()]
        lines = [f"Dropped out: {listing(parts)}. JSON says which."] if parts else []
        lines.append(f"The search trained as much as {self.cost:,.0f} full runs.")
        return [*lines, *super()._advice()]

    def answer(self) -> list[str]:
        if not self.overall:
            return ["No candidate could train, so none beat the baseline."]
        return super().answer()

    def _headline(self) -> str:
        (task,) = self.study.tasks
        if self.winner:
            return f"The winner is {self._finalist(self.winner).label}."
        if self.study.partial:
            return "The search is unfinished."
        if not all(self.study.can_be_ranked(task, baseline) for baseline in self.baselines):
            return "There is no winner, since a baseline has no result worth beating."
        return (
            "None beat the baseline." if len(self.baselines) == 1 else "None beat every baseline."
        )

    def _verdict_lines(self) -> list[str]:
        if self.winner is None:
            return [self._headline(), *conclusion.on_groups(self.findings, self.overall)]
        activation = self._finalist(self.winner)
        best = next(own for own in self.overall if own.activation == activation.name)
        others = [finalist for finalist in self.overall if finalist is not best]
        lines = [self._headline()]
        lines += conclusion.on_candidate(self.findings, best)
        lines += conclusion.on_groups(self.findings, others)
        if any(not finalist.fails("not-better") for finalist in others):
            lines.append("The winner has the best mean of these. They were not tested against it.")
        if self._raced_on_judged_score:
            name = self.study.metrics[0].name
            lines.append(
                f"The race chose by the same {name} that is judged, so the winner may only suit "
                f"your test data. Return validation_{name} too, to rule that out."
            )
        if activation.argument:
            lines.append(f"To use it: -a {shlex.quote(activation.argument)}")
        return lines

    def _analysis(self) -> list[str]:
        stages = self._race.stages
        if not stages:
            return super()._analysis()
        lengths = listing([f"{stage.length:g}" for stage in stages])
        kept = listing([f"{stage.kept:,}" for stage in stages])
        race = (
            f"These finalists were chosen from {self._candidate_count:,} candidates, in a race "
            f"that used {self._race_setting()}. The stages trained {lengths} of a full run, and "
            f"kept the best {kept}."
        )
        return [race, *super()._analysis()]

    def _notes_for_print(self) -> list[str]:
        chosen = f"The finalists were chosen from {self._candidate_count:,} candidates beforehand."
        return [*super()._notes_for_print(), chosen, self._headline()]

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `compare` with each finalist's place, and then the other places."""
        compared = super().rows()
        places = {place.activation: (rank, place) for rank, place in enumerate(self.ranking, 1)}
        blank = dict.fromkeys(["rank", "stage", "validation", "status", "note", *compared[0]])
        rows = []
        for row in compared:
            activation = self.study.activation(row["activation"])
            if found := places.pop(activation.argument or activation.name, None):
                row = {"rank": found[0], **asdict(found[1]), **row}
            rows.append(blank | row)
        return rows + [blank | {"rank": rank, **asdict(place)} for rank, place in places.values()]

    def to_json(self) -> dict[str, Any]:
        stages = [asdict(stage) for stage in self._race.stages]
        places = [asdict(place) for place in self.ranking]
        search = {"ranking": places, "stages": stages, "winner": self.winner, "cost": self.cost}
        return super().to_json() | search

    def _figure(self) -> "Figure":
        from fts_bench.report.views.search_plot import search_figure

        shown = list(self.baselines)
        if self.overall:
            best = self._finalist(self.winner or self.ranking[0].activation)
            shown.insert(0, best)
        (task,) = self.study.tasks
        title = "The winner" if self.winner else "No winner: the best finalist"
        figure = search_figure(shown, title, self._grids, self._race, self.findings.metrics[task])
        if figure is None:  # only the user's training loop knows these functions
            return super()._figure()
        return captioned_figure(self.study, figure, "The best finalist beside the baselines.")
