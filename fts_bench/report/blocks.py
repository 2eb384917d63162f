"""What a printed result is made of. All text is plain: each renderer escapes it for itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from fts_bench.report.origin import Origin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BEST_MARK = "*"
BOLD_MARK = "†"  # stands for the paper's bold, where there is no bold type
NOT_LEARNED_MARK = "‡"

Tone = Literal["good", "bad", "level", "open"]
_TONES: dict[str, Tone] = {
    "better": "good",
    "reproduced": "good",
    "worse": "bad",
    "not reproduced": "bad",
    "diverged": "bad",
    "failed": "bad",
    "equivalent": "level",
}


@dataclass(frozen=True)
class Cell:
    """Any part may be empty. A verdict and a note go under the value, or beside it."""

    value: str = ""  # a number, or words
    spread: str = ""  # its standard deviation
    marks: str = ""  # after the number, without pushing its digits aside
    verdict: str = ""
    note: str = ""
    bold: bool = False  # the paper's bold

    @property
    def number(self) -> str:
        """The value with its spread."""
        return f"{self.value} ± {self.spread}" if self.spread else self.value

    @property
    def tone(self) -> Tone:
        """What colour the verdict gets."""
        return _TONES.get(self.verdict, "open")


Row = Sequence[Cell]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]
    prose: tuple[int, ...] = (0,)  # the columns that hold words, which may wrap; numbers never do
    caption: Sequence[str] = ()  # the settings, line by line
    key: Mapping[str, str] = field(default_factory=dict)  # what each mark means
    notes: Sequence[str] = ()
    footer: Row = ()  # a last row, under a rule
    compact: "Table | None" = None  # takes its place on a screen that is too narrow

    @classmethod
    def of(
        cls, title: str, records: Sequence[Mapping[str, Cell]], prose: Iterable[str] = ()
    ) -> "Table":
        """From cells by their headings. `prose` may name headings that no record has."""
        header = list(dict.fromkeys(heading for record in records for heading in record))
        rows = [[record.get(heading, Cell()) for heading in header] for record in records]
        places = tuple(header.index(heading) for heading in prose if heading in header)
        return cls(title, header, rows, places)

    @property
    def all_rows(self) -> list[Row]:
        """With the footer."""
        return [*self.rows, self.footer] if self.footer else list(self.rows)

    def column(self, place: int) -> list[Cell]:
        return [row[place] for row in self.all_rows]

    @property
    def key_line(self) -> str:
        """For a format that has bold type."""
        marks = ("bold:" if mark == BOLD_MARK else mark for mark in self.key)
        return "; ".join(map(" ".join, zip(marks, self.key.values(), strict=True)))

    def framed(self, title_prefix: str, caption: Sequence[str]) -> "Table":
        compact = self.compact and self.compact.framed(title_prefix, caption)
        return replace(self, title=title_prefix + self.title, caption=caption, compact=compact)


@dataclass(frozen=True)
class Curves:
    """A rough plot for the terminal. Documents have `--plot`."""

    title: str
    lines: dict[str, tuple[list[float], list[float]]]  # each label's x and y
    bottom: float | None = None


@dataclass(frozen=True)
class Notes:
    """Sentences, each item of which starts a line."""

    lines: Sequence[str]
    lead: bool = False  # whether they are the report's answer


Block = Table | Curves | Notes | Origin


@dataclass(frozen=True)
class Section:
    """Of the HTML report."""

    heading: str
    blocks: Sequence[Block] = ()
    figures: Sequence["Figure"] = ()
    folded: bool = False


def said_once(blocks: Iterable[Block]) -> list[Block]:
    """Without the lines of captions and notes that an earlier block has, and empty blocks."""
    said = {""}

    def fresh(lines: Iterable[str]) -> list[str]:
        unsaid = [line for line in dict.fromkeys(lines) if line not in said]
        said.update(unsaid)
        return unsaid

    def shortened(table: Table) -> Table:
        compact = table.compact
        if compact:  # it is shown in the table's place, so neither repeats the other
            notes = [line for line in compact.notes if line not in said]
            caption = [line for line in compact.caption if line not in said]
            compact = replace(compact, caption=caption, notes=notes)
        caption, notes = fresh(table.caption), fresh(table.notes)
        return replace(table, caption=caption, notes=notes, compact=compact)

    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Table):
            kept.append(shortened(block))
        elif not isinstance(block, Notes):
            kept.append(block)
        elif lines := fresh(block.lines):
            kept.append(replace(block, lines=lines))
    return kept
