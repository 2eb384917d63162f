"""Escapes plain text, including Greek letters and mathematical signs, for package-free LaTeX."""

import re
import unicodedata

from tabulate import LATEX_ESCAPE_RULES

from fts_bench.report.render.layout import printable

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
    | {"‡": r"\ddag{}", "→": r"$\to$", _BREAK: r"\allowbreak{}"}
)
_LONG_WORD = re.compile(r"\S{25,}")  # a formula or a path, which may break across lines
# After an operator or a function's bracket, or else within a long run of letters.
_BREAKING_POINT = re.compile(r"(?:(?<=[*+/_:,])|(?<=\w\())(?=\w)|(?<=\w{8})(?=\w{8})")
_DASH_LIGATURE = re.compile("-(?=-)")
# Before a digit, at the start of a word or after an escaped square bracket.
_MINUS = re.compile(r"(?:(?<![\w}-])|(?<=\[\}))-(?=\d)")


def escaped(text: str) -> str:
    """Return the text as LaTeX, with real minus signs and with breaks allowed in long words."""
    breakable = _LONG_WORD.sub(lambda word: _BREAKING_POINT.sub(_BREAK, word[0]), printable(text))
    typeset = _DASH_LIGATURE.sub("-{}", "".join(map(_typeset, breakable)))
    return _MINUS.sub("$-$", typeset)


def _typeset(character: str) -> str:
    """Return one character as LaTeX. One that would stop pdfLaTeX is written as [U+XXXX]."""
    if ord(character) in _ESCAPES:
        return character.translate(_ESCAPES)
    # LaTeX knows the Latin letters below U+0180, and this punctuation.
    if character < "ƀ" or character in "–—‘’“”…†":
        return character
    plain = unicodedata.normalize("NFKC", character)
    if plain != character:
        return "".join(map(_typeset, plain))
    return f"{{[}}U+{ord(character):04X}{{]}}"
