"""What a printed result is made of. All text is plain: each renderer escapes it for itself."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from fts_bench.report.origin import Origin

NOT_LEARNED_MARK = "‡"
# Where there is no room for the word.
SIGNS = {"better": "+", "worse": "-", "equivalent": "=", "inconclusive": "?"}
UNTESTED_SIGN = "."
_MOST_KEYS = 3  # columns that each part of a split table repeats
_MARKED = re.compile(rf"(.*\d)([*{NOT_LEARNED_MARK}]?(?: [-+=?.]+)?)")


class Bold(str):
    """A cell in the paper's bold, or the word that stands for that in a legend."""


class Outcome(str):
    """A cell that starts with a verdict or a claim's outcome, or is the sign for one."""

    @property
    def words(self) -> str:
        first, space, rest = self.partition(" ")
        return next((word for word, sign in SIGNS.items() if sign == first), first) + space + rest

    @property
    def tone(self) -> str:
        if self.words.startswith(("better", "reproduced")):
            return "good"
        if self.words.startswith(("worse", "not reproduced", "diverged", "failed")):
            return "bad"
        return "level" if self.words.startswith("equivalent") else "open"


class SignKey(str):
    """The piece of a legend that explains the signs of outcomes. It goes where they are spelled."""


def split_marks(cell: str) -> tuple[str, str]:
    """A number, and the marks after it, which must not push its digits aside."""
    found = _MARKED.fullmatch(cell)
    return (found[1], found[2]) if found else (str(cell), "")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    prose: tuple[int, ...] = (0,)  # the columns that hold words, which may wrap; numbers never do
    legend: Sequence[str] = ()  # pieces of one text

    @classmethod
    def of(
        cls, title: str, records: Sequence[dict[str, str]], prose: Iterable[str], legend: list[str]
    ) -> "Table":
        """From cells by their headings. `prose` may name headings that are absent."""
        header, wordy = list({key: 0 for record in records for key in record}), set(prose)
        rows = [[record.get(key, "") for key in header] for record in records]
        places = tuple(place for place, key in enumerate(header) if key in wordy)
        return cls(title, header, rows, "", places, legend)

    def legend_text(self, bold: Callable[[str], str] = str) -> str:
        return "".join(
            bold(piece) if isinstance(piece, Bold) else piece for piece in self.legend
        ).strip()

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]

    def parts(self, fits: Callable[[list[int]], bool]) -> list[list[int]]:
        """Its columns in groups that fit, each of which starts with those that name the rows."""
        keys = 1
        while keys < _MOST_KEYS and keys in self.prose and not self._named_by(keys):
            keys += 1
        parts = [[*range(keys)]]
        for place in range(keys, len(self.header)):
            if len(parts[-1]) > keys and not fits([*parts[-1], place]):
                parts.append([*range(keys)])
            parts[-1].append(place)
        return parts

    def _named_by(self, columns: int) -> bool:
        """Whether so many of the first columns tell each row from the others."""
        names = [tuple(row[:columns]) for row in self.rows]
        return all(map(any, names)) and len(set(names)) == len(names)


@dataclass(frozen=True)
class Curves:
    """A rough plot for the terminal. Documents have `--plot`."""

    title: str
    lines: dict[str, tuple[list[float], list[float]]]
    bottom: float | None = None


Block = Table | Curves | Origin | str


def said_once(blocks: Iterable[Block]) -> list[Block]:
    """Without the captions, legends and notes that an earlier block has."""
    said: set[str] = {""}

    def new(*texts: str) -> list[str]:
        fresh = [text for text in texts if text not in said]
        said.update(fresh)
        return fresh

    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Table):
            block = replace(block, caption="".join(new(block.caption)), legend=new(*block.legend))
        kept += new(block) if isinstance(block, str) else [block]
    return kept
