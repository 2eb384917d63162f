"""Blocks are the pieces of a report, such as a table or some notes, in no particular format.

`views/` builds them and `render/` writes them. Their text is plain: each renderer escapes it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from fts_bench.report.origin import Origin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BEST_MARK = "*"  # on the best existing activation
BOLD_MARK = "†"  # stands in for bold in a format that has no bold type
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
    """One cell of a table. Any field may be empty. The verdict and note go under or beside it."""

    value: str = ""  # a number, or words
    spread: str = ""  # its standard deviation
    marks: str = ""  # such as `*`, set after the number so that the digits still line up
    verdict: str = ""
    note: str = ""
    bold: bool = False  # as for a mean that beats the best existing activation's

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
    """A table with its title, caption, key and notes."""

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
        """Build a table from rows that map a heading to a cell.

        `prose` has the headings of the columns of words. Any that no row has are ignored.
        """
        header = list(dict.fromkeys(heading for record in records for heading in record))
        rows = [[record.get(heading, Cell()) for heading in header] for record in records]
        places = tuple(header.index(heading) for heading in prose if heading in header)
        return cls(title, header, rows, places)

    @property
    def all_rows(self) -> list[Row]:
        """The rows, followed by the footer if there is one."""
        return [*self.rows, self.footer] if self.footer else list(self.rows)

    def column(self, index: int) -> list[Cell]:
        return [row[index] for row in self.all_rows]

    @property
    def key_line(self) -> str:
        """The key as one line, for a format that has bold type."""
        entries = []
        for mark, meaning in self.key.items():
            entries.append(f"bold: {meaning}" if mark == BOLD_MARK else f"{mark} {meaning}")
        return "; ".join(entries)

    def framed(self, title_prefix: str, caption: Sequence[str]) -> "Table":
        """Return the table, and its compact form, with this caption and a prefix to the title."""
        compact = self.compact and self.compact.framed(title_prefix, caption)
        return replace(self, title=title_prefix + self.title, caption=caption, compact=compact)


@dataclass(frozen=True)
class Curves:
    """Lines for a rough plot in the terminal. Other formats leave it out."""

    title: str
    lines: dict[str, tuple[list[float], list[float]]]  # each label's x and y
    bottom: float | None = None  # the lower limit of the y axis


@dataclass(frozen=True)
class Notes:
    """Sentences. Each item of `lines` starts a new line."""

    lines: Sequence[str]
    lead: bool = False  # whether they are the report's answer


Block = Table | Curves | Notes | Origin


@dataclass(frozen=True)
class Section:
    """A headed part of the HTML report. A `folded` one is closed until it is clicked."""

    heading: str
    blocks: Sequence[Block] = ()
    figures: Sequence["Figure"] = ()
    folded: bool = False


def said_once(blocks: Iterable[Block]) -> list[Block]:
    """Return the blocks without any caption line or note that an earlier block already has."""
    seen = {""}

    def fresh(lines: Iterable[str]) -> list[str]:
        unseen = [line for line in dict.fromkeys(lines) if line not in seen]
        seen.update(unseen)
        return unseen

    def shortened(table: Table) -> Table:
        compact = table.compact
        if compact:  # it is shown in the table's place, so neither repeats the other
            notes = [line for line in compact.notes if line not in seen]
            caption = [line for line in compact.caption if line not in seen]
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
