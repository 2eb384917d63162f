"""Each row against the baselines: as a list, as a matrix, and in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, starmap
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from fts_bench.core.activation import Activation
from fts_bench.core.metric import SQUARED_ERROR
from fts_bench.report.blocks import NOT_LEARNED_MARK, SIGNS, UNTESTED_SIGN, Outcome, SignKey, Table
from fts_bench.stats.verdicts import over_columns
from fts_bench.studies.column import Column
from fts_bench.studies.comparison import Comparison
from fts_bench.studies.overall import Overall
from fts_bench.studies.study import Study
from fts_bench.util.phrases import abridged, by_places, count, listing

MOST_LISTED = 12  # comparisons; more of them, in several columns, make a matrix
MOST_NAMED = 5
_ALIKE = 0.2  # of the baseline's squared error
WORDY = ("Activation", "Model", "Against", "Verdict")
_FINDINGS: dict[str, str] = {
    "better": "better than {}",
    "worse": "worse than {}",
    "equivalent": "equivalent to {}",
    "inconclusive": "inconclusive against {}",
    "not learned": "untested against {}, since neither side learned",
    "both perfect": "level with {} at {perfect} on every seed, where no difference could show",
    "diverged": "diverged",
    "baseline diverged": "untested against {}, since the baseline diverged",
    "failed": "untested against {}, since runs failed",
    "too few seeds": "untested against {}, with too few seeds in common",
}


class _Finding(NamedTuple):
    rows: tuple[str, ...]
    verdict: str
    where: str


@dataclass(frozen=True)
class Verdicts:
    study: Study
    baselines: Sequence[Activation]
    tests: list[Comparison]
    overall: list[Overall]
    margins: dict[Column, float]
    across_columns: bool = False  # whether to show the verdicts under the overall correction

    def label(self, name: str) -> str:
        return next(row.label for row in self.study.activations if row.name == name)

    @property
    def against(self) -> str:
        return listing([row.label for row in self.baselines])

    @property
    def single(self) -> bool:
        """Whether a row's one verdict is its overall one too."""
        return len(self.study.design.problems) == len(self.baselines) == 1

    @property
    def few(self) -> bool:
        return self.single or len(self.tests) <= MOST_LISTED

    def of(self, column: Column, row: str) -> list[Comparison]:
        """Against each baseline in turn."""
        return [test for test in self.tests if column.holds(test) and test.activation == row]

    def finding(self, test: Comparison) -> str:
        """Its verdict, or why it has none."""
        if verdict := (self.across_columns and test.across_columns) or test.verdict:
            return verdict
        failures = filter(self.study.column_of(test).holds, self.study.failures)
        failed = {failure.activation for failure in failures}
        return "failed" if failed & {test.activation, test.baseline} else "too few seeds"

    def outcome(self, test: Comparison) -> Outcome:
        """With a mark if it sets a row that has learned against one that has not."""
        mark = " (baseline did not learn)" if test.has_learned else " (did not learn)"
        return Outcome(self.finding(test) + mark * _one_sided(test))

    def signs(self, column: Column, row: str) -> str:
        tests = self.of(column, row) * self.study.testable
        return "".join(SIGNS.get(self.finding(test), UNTESTED_SIGN) for test in tests)

    def key_to_signs(self) -> list[str]:
        findings = set(map(self.finding, self.tests)) - {"diverged"}  # which has no mean to sign
        found = {SIGNS.get(finding, UNTESTED_SIGN) for finding in findings}
        known = SIGNS | {"untested": UNTESTED_SIGN}
        key = ", ".join(f"({sign}) {word}" for word, sign in known.items() if sign in found)
        scope = "over the whole table" if self.across_columns else "within each column"
        text = f" Signs are verdicts against {self.against}, corrected {scope}: {key}."
        return [text] * bool(self.study.testable and found)

    def numbers(self, test: Comparison, wins: bool = False) -> dict[str, str]:
        """Its seeds show where rows differ in them, or as what the `wins` are out of."""
        metric = self.study.column_of(test).metric
        numbers = {
            "Diff.": "" if test.difference is None else metric.spell(test.difference, "+"),
            "95% interval": " to ".join(metric.spell(end, "+") for end in test.ci or ()),
        }
        if wins:
            won = "" if test.seeds_won is None else f"{test.seeds_won}/{test.seeds}"
            return numbers | {"Won": won, "p": _chance(test.p_value)}
        return numbers | ({"Seeds": str(test.seeds)} if self.study.design.most_seeds else {})

    def summary(self) -> list[Table]:
        if not self.few:
            return [self._matrix()]
        *tables, last = (self._listed(self.study.columns, b, self.single) for b in self.baselines)
        rule = self.overall_rule() * (not self.single)
        return [*tables, replace(last, legend=[*last.legend, *rule])]

    def in_full(self) -> list[Table]:
        pairs = [(column, base) for column in self.study.columns for base in self.baselines]
        tables = [self._listed([column], base, True) for column, base in pairs]
        return tables if self.single else [*tables, self.overall_table()]

    def _listed(self, columns: list[Column], baseline: Activation, full: bool) -> Table:
        tests = [
            test
            for row in self.study.activations
            for column in columns
            for test in self.of(column, row.name)
            if test.baseline == baseline.name
        ]
        several, records = len(columns) > 1, []
        alone = several and len(self.overall) == 1
        for test in tests:
            record = {} if alone else {"Activation": self.label(test.activation)}
            record |= {"Model": self.study.column_of(test).label} if several else {}
            record |= self.numbers(test, wins=full)
            record |= self._corrected(test) | {"Verdict": self.outcome(test)}
            records.append(record)
        subject = f"{self.label(tests[0].activation)} against" if alone else "Against"
        where = f" on {columns[0].label}" * (not several)
        units = " or ".join(dict.fromkeys(column.metric.gap_unit for column in columns))
        title = f"{subject} {baseline.label}{where}, paired by seed, in {units}"
        return Table.of(title, records, WORDY, self.legend(columns))

    def _corrected(self, test: Comparison) -> dict[str, str]:
        """The p that its verdict goes by."""
        times = len(self.study.design.problems) if self.across_columns else 1
        p = test.p_adjusted and over_columns(test.p_adjusted, times)
        return {f"Holm ×{times}" if times > 1 else "Holm p": _chance(p)}

    def legend(self, columns: list[Column]) -> list[str]:
        """For differences with their intervals."""
        rule = " Better and worse go by Holm's p"
        rule += " over all the baselines" * (len(self.baselines) > 1)
        rule += ", corrected again for the other columns" * self.across_columns
        legend = [f"{rule}; the intervals are not corrected."]
        if any(column.task.own_data for column in columns):
            legend.append(" They cover the test examples as well as the seeds.")
        if self.study.design.most_seeds:
            legend.append(" Like p, they allow for stopping at a verdict.")
        if any(column.metric.direction < 0 for column in columns):
            legend.append(" A negative difference is a lower loss.")
        return legend + self.key_to_equivalence(columns)

    def key_to_equivalence(self, columns: list[Column]) -> list[str]:
        found = (self.study.column_of(t) for t in self.tests if self.finding(t) == "equivalent")
        margins = {f"±{self.margins[c]:g} {c.metric.gap_unit}": 0 for c in found if c in columns}
        return [f" Equivalent: the 90% interval is within {' or '.join(margins)}."] * bool(margins)

    def _matrix(self) -> Table:
        columns, several, rows = self.study.columns, len(self.baselines) > 1, []
        for row in self.overall:
            # Beside the first of several baselines, it would read as a verdict against that one.
            names = [self.label(row.activation), Outcome(f"{row.verdict} overall")]
            for place, baseline in enumerate(self.baselines):
                tests = (self.of(column, row.activation)[place] for column in columns)
                short = [Outcome(self._in_short(test)) for test in tests]
                name = names[place] if place < len(names) else ""
                rows.append(
                    [name, baseline.label, *short]
                    if several
                    else [name, *short, Outcome(row.verdict)]
                )
        labels = [column.label for column in columns]
        header = ["Activation", *(["Against", *labels] if several else [*labels, "Overall"])]
        shown = {cell for row in rows for cell in row}
        key = listing([f"{sign} is {word}" for word, sign in SIGNS.items() if sign in shown])
        legend: list[str] = [SignKey(f"{key}." * bool(key))]
        if any(map(self._too_weak, self.tests)):
            legend.append(" A verdict that ends in ? holds in its column alone.")
        if any(NOT_LEARNED_MARK in cell for row in rows for cell in row[1:]):
            legend.append(f" {NOT_LEARNED_MARK}: one of the two did not learn.")
        legend += [*self.key_to_equivalence(columns), *self.overall_rule()]
        title = f"Verdicts against {self.against}, paired by seed, with Holm's correction"
        return Table(title, header, rows, "", tuple(range(len(header))), legend)

    def _in_short(self, test: Comparison) -> str:
        word = self.finding(test)
        short = SIGNS[word] if word in ("equivalent", "inconclusive") else word
        return short + "?" * self._too_weak(test) + f" {NOT_LEARNED_MARK}" * _one_sided(test)

    def _too_weak(self, test: Comparison) -> bool:
        """Whether it shows as a win or a loss, but does not count overall."""
        return self.finding(test) in {"better", "worse"} - {test.across_columns}

    def overall_rule(self, opening: str = "Overall,") -> list[str]:
        rule = f" {opening} better means a win"
        rule += " over every baseline" * (len(self.baselines) > 1)
        columns = len(self.study.design.problems)
        return [
            f"{rule} in some column and a loss in none, and worse a loss and no such win"
            + f", with Holm's p multiplied by {columns}" * (columns > 1)
            + ", which not every verdict survives" * any(map(self._too_weak, self.tests))
            + "."
        ]

    def overall_table(self) -> Table:
        rows = [
            [
                self.label(row.activation),
                Outcome(f"{row.verdict}" + f" ({row.fault})" * bool(row.fault)),
            ]
            for row in self.overall
        ]
        title, header = f"Overall, against {self.against}", ["Activation", "Verdict"]
        return Table(title, header, rows, "", (0, 1), self.overall_rule())

    def advice(self) -> list[str]:
        """A line for each reason why rows are undecided."""
        cap, lines = self.study.design.most_seeds, []
        if (rows := self._needing("seeds")) and not self.study.partial:
            own = any(column.task.own_data for column in self.study.columns)
            lines.append(
                f"Open after {cap} seeds: {rows}. Raise --max-seeds, or widen --margin."
                if cap
                else f"Open: {rows}. --until-decided adds seeds until each has a verdict"
                + ", or the test examples prove too few" * own
                + "."
            )
        if rows := self._needing("test examples"):
            lines.append(
                f"--until-decided cannot decide {rows}: more test examples are needed, however "
                "many seeds agree on these."
            )
        if any(test.verdict == "both perfect" for test in self.tests):
            lines.append(
                "More seeds cannot part rows that make no errors. Use harder data or more test "
                "examples, or compare their speed with converge."
            )
        return lines

    def _needing(self, need: str) -> str:
        names = list({self.label(t.activation): None for t in self.tests if t.needs == need})
        rows = listing(names) if len(names) < MOST_NAMED else count(len(names), "row")
        return rows + " in some comparisons" * bool(rows and not self.single)

    def unequal_errors(self) -> list[str]:
        """Two small squared errors are within the margin, though one is several times the other."""
        study, found = self.study, []
        rows = {row.name: row for row in study.activations}
        for test in self.tests:
            column, pair = study.column_of(test), [rows[test.activation], rows[test.baseline]]
            if column.metric != SQUARED_ERROR or self.finding(test) != "equivalent":
                continue
            shared = study.on_shared_seeds(column, pair)
            ours, theirs = (fmean((shared.values(column, row) or {}).values()) for row in pair)
            if theirs and abs(ours / theirs - 1) > _ALIKE:
                where = f" on {column.label}" * (len(study.columns) > 1)
                ratio = f"{ours / theirs:.3g}× {pair[1].label}'s"
                found.append(f"that of {pair[0].label} is {ratio}{where}")
        note = "Equivalent errors differ by less than the margin, though {}."
        return [note.format(abridged(found, MOST_NAMED))] * bool(found)

    def describe(self, rows: Sequence[Overall]) -> str:
        """Overall verdicts in words."""
        alike: dict[str, list[str]] = {}
        for row in rows:
            lost = (t for t in self.tests if t.activation == row.activation)
            victors = {t.baseline for t in lost if t.across_columns == "worse"}
            to = listing([each.label for each in self.baselines if each.name in victors])
            words = f"{row.verdict}" + f" than {self.against}" * (row.verdict == "better")
            words += f", losing to {to}" * bool(to)
            words += f", and {row.fault}" * bool(row.fault)
            alike.setdefault(words, []).append(self.label(row.activation))
        return "; ".join(
            f"{listing(names)} {'are' if names[1:] else 'is'} {words}"
            for words, names in alike.items()
        )

    def findings(self, rows: list[Overall]) -> list[str]:
        """Of these rows against each baseline: by name if they are few, and else counted."""
        names = {row.activation for row in rows}
        tests = [test for test in self.tests if test.activation in names]
        each = [(base, [t for t in tests if t.baseline == base.name]) for base in self.baselines]
        if not few_enough(rows, tests):
            return [self._counted(its, baseline) for baseline, its in each]
        against: dict[_Finding, list[str]] = {}
        for baseline, its in each:
            for finding in self._alike(its):
                against.setdefault(finding, []).append(baseline.label)
        said = starmap(self._in_words, against.items())
        return [
            f"{subject} {', and '.join(words for _, words in same)}"
            for subject, same in groupby(said, itemgetter(0))
        ]

    def _alike(self, tests: list[Comparison]) -> Iterator[_Finding]:
        """Rows that have one verdict in the same columns go together."""
        for verdict in _FINDINGS:
            its = (test for test in tests if self.finding(test) == verdict)
            alike = by_places((t.activation, self.study.column_of(t).label) for t in its)
            for where, rows in alike.items():
                yield _Finding(tuple(map(self.label, rows)), verdict, where)

    def _in_words(self, finding: _Finding, baselines: list[str]) -> tuple[str, str]:
        """A subject, and what is found of it."""
        study, (rows, verdict, where) = self.study, finding
        perfect = " or ".join(f"{each.perfect:g}{each.unit}" for each in study.metrics)
        verb = "" if verdict == "diverged" else " are" if rows[1:] else " is"
        parts = _FINDINGS[verdict].partition(",")
        what, _, why = (part.format(listing(baselines), perfect=perfect) for part in parts)
        on = f" on {where}" * (len(study.columns) > 1)
        return listing(list(rows)) + verb, f"{what}{on}{',' * bool(why)}{why}"

    def _counted(self, tests: list[Comparison], baseline: Activation) -> str:
        found = [self.finding(test) for test in tests]
        found = [each if each in (*SIGNS, "diverged") else "untested" for each in found]
        words = (*SIGNS, "diverged", "untested")
        tally = listing([f"{found.count(word)} {word}" for word in words if word in found])
        names = list({self.label(test.activation): None for test in tests})
        whose = f" of {listing(names)}" * (len(names) < len(self.overall))
        return f"the {len(tests)} verdicts{whose} against {baseline.label} are {tally}"


def few_enough(rows: Sequence[Overall], tests: Sequence[Comparison]) -> bool:
    """To be named in a sentence."""
    return len(rows) <= MOST_NAMED and len(tests) <= MOST_LISTED


def _one_sided(test: Comparison) -> bool:
    return {test.has_learned, test.baseline_has_learned} == {True, False}


def _chance(p: float | None) -> str:
    # Enough digits that a p just under 0.05 never reads as 0.050.
    digits = 5 if p and f"{p:.3f}" == "0.050" else 3
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.{digits}f}"
