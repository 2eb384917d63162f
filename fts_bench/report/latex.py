"""One table for a paper, to `\\input` as it is. It needs no package, and fits the page's width."""

import re
import unicodedata

from tabulate import LATEX_ESCAPE_RULES

from fts_bench.report.blocks import NOT_LEARNED_MARK, Block, Bold, Table, split_marks
from fts_bench.report.origin import Origin

# In points. The article class has the narrowest page and column in common use.
_PAGE, _COLUMN = 345, 229
_TYPE_SIZE, _GAP, _NARROWEST_PROSE = 8, 6, 78
# In ems of Computer Modern at that size, which is wider than Times. The first match counts.
_EMS = {
    re.compile(r"[ .,:;!'ijl|\[\]]"): 0.34,
    re.compile(r"[ftrsI()]"): 0.43,
    re.compile(r"[\dacegoz*?/‡]"): 0.54,
    re.compile(r"[mwMW%@]"): 1.0,
    re.compile(r"[a-z]"): 0.59,
    re.compile(r"[BEFLPSTZ]"): 0.73,
}
_WIDE_EMS, _BOLD_WIDTH = 0.83, 1.15
_LONGEST_WORD = 24  # characters; a longer one is a formula or a path, and may break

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
    | {"±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "∞": r"$\infty$"}
    | {NOT_LEARNED_MARK: r"\ddag{}", _BREAK: r"\allowbreak{}"}
)


def latex(blocks: list[Block], label: str = "results") -> str:
    """The first table, with the texts as its notes. The origin is a comment."""
    origin = "\n".join(line for b in blocks if isinstance(b, Origin) for line in b.lines)
    comments = [f"% {line.removeprefix('# ')}" for line in origin.splitlines()]
    notes = " ".join(block for block in blocks if isinstance(block, str))
    table = next((block for block in blocks if isinstance(block, Table) and block.rows), None)
    return "\n".join([*comments, *(_float(table, notes, label) if table else [_text(notes)]), ""])


def _text(text: str) -> str:
    breakable = re.sub(
        rf"\S{{{_LONGEST_WORD + 1},}}",
        lambda word: re.sub(
            r"(?:(?<=[*+/_:,])|(?<=\w\())(?=\w)|(?<=\w{8})(?=\w{8})", _BREAK, word[0]
        ),
        " ".join(text.split()),
    )
    escaped = re.sub("-(?=-)", "-{}", "".join(map(_typeset, breakable)))
    return re.sub(r"(?:(?<![\w}-])|(?<=\[\}))-(?=\d)", "$-$", escaped)


def _typeset(character: str) -> str:
    """pdfLaTeX stops at a character without a glyph, so such a one is given by its number."""
    if ord(character) in _ESCAPES:
        return character.translate(_ESCAPES)
    if character < "ƀ" or character in "–—‘’“”…†":
        return character
    plain = unicodedata.normalize("NFKC", character)
    return "".join(map(_typeset, plain)) if plain != character else f"{{[}}U+{ord(plain):04X}{{]}}"


def _width(text: str) -> float:
    text = re.sub(r"(?<=\w)-", ".", text)  # a hyphen is as narrow, but a minus is not
    ems = (next((em for kind, em in _EMS.items() if kind.match(c)), _WIDE_EMS) for c in text)
    return sum(ems) * _TYPE_SIZE


def _column(table: Table, place: int) -> list[tuple[str, float]]:
    """Its heading and its cells, each with its width."""
    cells = table.column(place)
    parts = [(str(cell), "") if place in table.prose else split_marks(cell) for cell in cells]
    room = max((_width(marks) for _, marks in parts), default=0)
    column = []
    for cell, (body, marks) in zip(cells, parts, strict=True):
        bold = isinstance(cell, Bold)
        text = rf"\textbf{{{_text(body)}}}" if bold else _text(body)
        # Every cell leaves the same room for marks, so that the digits line up.
        hung = _text(marks).replace(" ", r"\,").replace("-", "$-$")
        hung = r"\," * marks.startswith(" ") + hung
        kept = room * bool(cell and not cell[0].isalpha())
        text += rf"\makebox[{kept:.0f}pt][l]{{{hung}}}" * bool(kept)
        column.append((text, _width(body) * (_BOLD_WIDTH if bold else 1) + kept))
    # The heading stands over the digits, and over the marks too if it needs their room.
    heading = table.header[place]
    spare = int(min(room, max((width for _, width in column), default=0) - _width(heading)))
    return [(_text(heading) + rf"\hspace*{{{spare}pt}}" * (spare > 0), _width(heading)), *column]


def _least_width(table: Table, place: int, column: list[tuple[str, float]]) -> float:
    """Numbers never wrap, and nor does a word of usual length."""
    words = " ".join([table.header[place], *table.column(place)]).split()
    whole = [_width(word) * _BOLD_WIDTH for word in words if len(word) <= _LONGEST_WORD]
    numbers = [] if place in table.prose else [width for _, width in column[1:]]
    return max([_NARROWEST_PROSE, *whole, *numbers])


def _float(table: Table, notes: str, label: str) -> list[str]:
    places = range(len(table.header))
    columns = [_column(table, place) for place in places]
    widths = [max(width for _, width in column) for column in columns]
    least = [_least_width(table, place, column) for place, column in enumerate(columns)]

    def total(shown: list[int]) -> float:
        return sum(widths[place] + _GAP for place in shown) - _GAP

    # Words and headings wrap first. If that is not enough, the table goes on below itself.
    while total([*places]) > _PAGE and (loose := [p for p in places if widths[p] - 1 > least[p]]):
        widths[max(loose, key=widths.__getitem__)] -= 1

    def grid(shown: list[int]) -> list[str]:
        def line(row: int) -> str:
            cells = []
            for place in shown:
                cell, width = columns[place][row]
                side = "right" if place in table.prose else "left"
                box = rf"\parbox[t]{{{widths[place]:.0f}pt}}{{\ragged{side}\strut {cell}\strut}}"
                cells.append(box if width > widths[place] else cell)
            return " & ".join(cells) + r" \\"

        sides = "".join("l" if place in table.prose else "r" for place in shown)
        return [
            rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
            r"\hline\noalign{\smallskip}",
            line(0),
            r"\noalign{\smallskip}\hline\noalign{\smallskip}",
            *map(line, range(1, len(table.rows) + 1)),
            r"\noalign{\smallskip}\hline",
            r"\end{tabular}\par\medskip",
        ]

    kind = "table" if total([*places]) <= _COLUMN else "table*"
    parts = table.parts(lambda shown: total(shown) <= _PAGE)
    spare = min(((_COLUMN if kind == "table" else _PAGE) - total(p)) / len(p) for p in parts)
    setting = f"{table.caption.rstrip('.')}." * bool(table.caption)
    below = _text(f"{table.legend_text()} {setting} {notes}")
    return [
        rf"\begin{{{kind}}}[tp]",
        rf"\caption{{{_text(table.title)}.}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label).strip('-') or 'results'}}}",
        rf"\medskip\centering\fontsize{{{_TYPE_SIZE}}}{{10}}\selectfont",
        rf"\setlength{{\tabcolsep}}{{{(_GAP + min(max(spare, 0), _GAP)) / 2:.1f}pt}}",
        *(line for part in parts for line in grid(part)),
        *[rf"\parbox{{\linewidth}}{{\raggedright {below}}}"] * bool(below),
        rf"\end{{{kind}}}",
    ]
