"""What a printed result is made of. All text is plain: each renderer escapes it for itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

NOT_LEARNED_MARK = "‡"


class Bold(str):
    """A cell in the paper's bold, or the word that stands for that in a legend."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    prose: tuple[int, ...] = (0,)  # the columns that hold words, which may wrap; numbers never do
    legend: Sequence[str] = ()  # pieces of one text

    def legend_text(self, bold: Callable[[str], str] = str) -> str:
        return "".join(
            bold(piece) if isinstance(piece, Bold) else piece for piece in self.legend
        ).strip()

    @property
    def alignments(self) -> list[str]:
        return ["left" if column in self.prose else "right" for column in range(len(self.header))]


@dataclass(frozen=True)
class Curves:
    """A rough plot for the terminal. Documents have `--plot`."""

    title: str
    lines: dict[str, tuple[list[float], list[float]]]
    bottom: float | None = None


Block = Table | Curves | str
