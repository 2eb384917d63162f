"""One table for a paper, to `\\input` as it is. It needs no package, and fits the page's width."""

import re

from tabulate import LATEX_ESCAPE_RULES

from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Table, split_marks
from fts_bench.report.origin import Origin

# In points. The article class has the narrowest page and column in common use.
_PAGE, _COLUMN = 345, 229
_TYPE_SIZE, _GAP, _NARROWEST_PROSE = 8, 7, 56
# In ems of Computer Modern at that size, which is wider than Times. The first match counts.
_EMS = {
    re.compile(r"[ .,:;!'ijl|\[\]]"): 0.34,
    re.compile(r"[ftrsI()]"): 0.43,
    re.compile(r"[\dacegoz*?/]"): 0.54,
    re.compile(r"[mwMW%@]"): 1.0,
    re.compile(r"[a-z]"): 0.6,
}
_WIDE_EMS, _BOLD_WIDTH = 0.83, 1.15
_LONGEST_WORD = 14  # characters; a longer one is a formula or a path, and may break

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho
sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_BREAK = "\N{ZERO WIDTH SPACE}"
_ESCAPES = str.maketrans(
    LATEX_ESCAPE_RULES
    | {"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "·": r"$\cdot$"}
    | {letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)}
    | {low: f"$_{digit}$" for digit, low in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {high: f"$^{digit}$" for digit, high in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {"√": r"$\surd$", "−": "$-$", "≥": r"$\ge$", "≠": r"$\ne$", "⋅": r"$\cdot$"}
    | {"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$"}
    | {NOT_LEARNED_MARK: r"\ddag{}", _BREAK: r"\allowbreak{}"}
)


def latex(blocks: list[Block], label: str = "results") -> str:
    """The first table, with the texts as its notes. The origin is a comment."""
    origin = "\n".join(line for b in blocks if isinstance(b, Origin) for line in b.lines)
    comments = [f"% {line.removeprefix('# ')}" for line in origin.splitlines()]
    notes = " ".join(block for block in blocks if isinstance(block, str))
    table = next((block for block in blocks if isinstance(block, Table)), None)
    return "\n".join([*comments, *(_float(table, notes, label) if table else [_text(notes)]), ""])


def _text(text: str) -> str:
    breakable = re.sub(
        rf"\S{{{_LONGEST_WORD + 1},}}",
        lambda word: re.sub(r"(?<=[*+/(_:,])(?=\w)|(?<=\w{8})(?=\w{8})", _BREAK, word[0]),
        " ".join(text.split()),
    )
    escaped = re.sub("-(?=-)", "-{}", breakable.translate(_ESCAPES))
    return re.sub(r"(?:(?<![\w}-])|(?<=\[\}))-(?=\d)", "$-$", escaped)


def _width(text: str) -> float:
    ems = (next((em for kind, em in _EMS.items() if kind.match(c)), _WIDE_EMS) for c in text)
    return sum(ems) * _TYPE_SIZE * (_BOLD_WIDTH if isinstance(text, Bold) else 1)


def _cells(table: Table, place: int) -> tuple[list[str], float]:
    """A column without its heading, and its width."""
    cells = table.column(place)
    parts = [(cell, "") if place in table.prose else split_marks(cell) for cell in cells]
    room = max((_width(marks) for _, marks in parts), default=0)
    texts, widths = [], [0.0]
    for cell, (body, marks) in zip(cells, parts, strict=True):
        bold = isinstance(cell, Bold)
        text = rf"\textbf{{{_text(body)}}}" if bold else _text(body)
        # Every cell leaves the same room for marks, so that the digits line up.
        hung = r"\," * marks.startswith(" ") + _text(marks).replace("-", "$-$")
        texts.append(text + rf"\makebox[{room:.0f}pt][l]{{{hung}}}" * bool(room and cell))
        widths.append(_width(Bold(body) if bold else body) + room)
    return texts, max(widths)


def _float(table: Table, notes: str, label: str) -> list[str]:
    places = range(len(table.header))
    columns, bodies = zip(*(_cells(table, place) for place in places), strict=True)
    natural = [max(body, _width(head)) for body, head in zip(bodies, table.header, strict=True)]
    least = [
        min(natural[place], max(_NARROWEST_PROSE, 0 if place in table.prose else bodies[place]))
        for place in places
    ]
    widths = list(natural)

    def total(shown: list[int]) -> float:
        return sum(widths[place] + _GAP for place in shown) - _GAP

    # Words and headings wrap first. If that is not enough, the table goes on below itself.
    while total([*places]) > _PAGE and (loose := [p for p in places if widths[p] - 1 > least[p]]):
        widths[max(loose, key=widths.__getitem__)] -= 1

    def grid(shown: list[int]) -> list[str]:
        def line(cells: list[str]) -> str:
            boxed = (
                rf"\parbox[t]{{{widths[place]:.0f}pt}}{{"
                rf"\ragged{'right' if place in table.prose else 'left'}\strut {cell}\strut}}"
                if widths[place] < natural[place]
                else cell
                for place, cell in zip(shown, cells, strict=True)
            )
            return " & ".join(boxed) + r" \\"

        sides = "".join("l" if place in table.prose else "r" for place in shown)
        return [
            rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
            r"\hline\noalign{\smallskip}",
            line([_text(table.header[place]) for place in shown]),
            r"\noalign{\smallskip}\hline\noalign{\smallskip}",
            *(line([columns[place][row] for place in shown]) for row in range(len(table.rows))),
            r"\noalign{\smallskip}\hline",
            r"\end{tabular}\par\medskip",
        ]

    kind = "table" if total([*places]) <= _COLUMN else "table*"
    caption = " ".join(f"{part.rstrip('.')}." for part in (table.title, table.caption) if part)
    below = _text(f"{table.legend_text()} {notes}")
    return [
        rf"\begin{{{kind}}}[tp]",
        rf"\caption{{{_text(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label).strip('-') or 'results'}}}",
        rf"\medskip\centering\fontsize{{{_TYPE_SIZE}}}{{10}}\selectfont",
        rf"\setlength{{\tabcolsep}}{{{_GAP / 2}pt}}",
        *(line for part in table.parts(lambda shown: total(shown) <= _PAGE) for line in grid(part)),
        *[rf"\parbox{{\linewidth}}{{\raggedright {below}}}"] * bool(below),
        rf"\end{{{kind}}}",
    ]
