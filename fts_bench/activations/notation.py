"""Formulas and names as papers print them, respelled as Python's arithmetic."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import accumulate

SYNONYMS = {
    "ln": "log",
    "arctan": "atan",
    "arcsinh": "asinh",
    "arsinh": "asinh",
    "swish": "silu",
    "sgn": "sign",
    "maximum": "max",
    "minimum": "min",
    "clip": "clamp",
    "lrelu": "leaky_relu",
    "leakyrelu": "leaky_relu",
}
# With the usual letters of a parameter, so that a hint can spell the product. Other letters, as
# in H(x) and θ(x), may be functions.
_VALUES = {"x", "t", "pi", "e", *"abckαβκλω"}
_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ˣ"
_LOWERED = str.maketrans(_RAISED, "0123456789-x")
_SIGNS = str.maketrans(
    {"σ": " sigmoid", "π": " pi ", "√": " sqrt", "≤": "<=", "≥": ">=", "≠": "!=", "÷": "/"}
    | {"^": "**", "{": "(", "}": ")", "[": "(", "]": ")"}
)
# Only these may follow x without a gap: xSiLU and xGELU are functions of their own.
_ELEMENTARY = r"(?:(?:arc|a)?(?:sin|cos|tan)h?|exp|erf|log|ln|sigmoid|softplus|e)\b"
# A factor of one letter, as in βx, ax and xtanh(x). But ex is an e^x that lost its power.
_LETTER = rf"[α-ω](?![0-9_])|[a-df-z](?=x\b)|x(?={_ELEMENTARY})"
_TOKEN = re.compile(rf"( *)([{_RAISED}]+|{_NUMBER}|{_LETTER}|[a-zα-ω_][a-z0-9_]*|\*\*|\S)")
_RADICAND = rf"(?>{_NUMBER})|[a-zα-ω](?![a-z])"
# What a copy from a PDF leaves of a root's bar and of a raised exponent.
_FLATTENED = {
    rf"√ *(?:{_RADICAND})(?! *(?:$|[)}}\],]|\*(?!\*)))": (
        "it is unclear how far the √ reaches. Add brackets, as in √(2)x or √(1 + x²)."
    ),
    r"(?<![a-wyz_])e-[a-zα-ω(|]|(?<![a-wyz_\d.])e-[\d.]+\*?x": (
        "e- may be a power. Write e^(-x), or e - x with spaces."
    ),
}


class Ambiguous(ValueError):
    """Papers read this notation in more than one way."""


def respelled(formula: str) -> str:
    """Plain arithmetic stays as it is, but for letter case."""
    text = re.sub("[ℎ𝐀-𝟿]", lambda italic: unicodedata.normalize("NFKC", italic[0]), formula)
    text = re.sub(r"\s", " ", text.replace("Φ", " normcdf").lower())  # φ is the density
    for pattern, doubt in _FLATTENED.items():
        if re.search(pattern, text):
            raise Ambiguous(doubt)
    text = re.sub(r"\b(?:(?:torch|nn|functional|f|np|numpy|math)\.)+(?=[a-z])", "", text)
    text = re.sub(rf"√ *({_RADICAND})", r"√(\1)", text).translate(_SIGNS)
    text = _powers_moved(re.sub(r"(?<![a-wyz])ln *(\d+)(?= *(?:$|[-+),]))", r"ln(\1)", text))
    written, after_value = "", False
    # For each open bracket: its sign, and the operator whose operand is being read.
    brackets, operators = [""], [""]
    for space, token in _TOKEN.findall(text):
        if token[0] in _RAISED:
            written += f"**({token.translate(_LOWERED).replace('x', '1*x')})"
            continue
        closes = token == ")" or (token == "|" and after_value and brackets[-1] == "|")
        opens = token in "(|" and not closes
        is_number = re.fullmatch(_NUMBER, token) is not None
        is_name = token.isidentifier() and token not in ("if", "else", "and", "or", "not")
        if after_value and (opens or is_name):
            if operators[-1] in ("/", "**"):
                raise Ambiguous(
                    f"it is unclear how far the {operators[-1]} before '{token}' reaches. Add "
                    "brackets, as in 1/(2x), (1/2)x, e^(2x) or (x^2)tanh(x)."
                )
            space = "*"
        if opens:
            brackets.append(token)
            operators.append("")
        elif closes and len(brackets) > 1:
            del brackets[-1], operators[-1]
        elif after_value and not (is_name or is_number):
            operators[-1] = token
        spelling = (")" if closes else "abs(") if token == "|" else SYNONYMS.get(token, token)
        written += space + spelling
        after_value = closes or is_number or token in _VALUES
    return written.strip()


def _powers_moved(text: str) -> str:
    """sin²(x) as sin(x)². A negative power stays, since tan⁻¹ is no reciprocal."""
    power = r"(?!pi\b)(?<![a-z])([a-z]{2}[a-z0-9_]*)([²³⁴]|\*\*\d|\*\*\(\d\)) *(?=\()"
    for found in reversed(list(re.finditer(power, text))):
        rest = text[found.end() :]
        depths = accumulate((sign == "(") - (sign == ")") for sign in rest)
        end = next((n for n, depth in enumerate(depths, 1) if not depth), 0)
        if end and not re.fullmatch("[a-z][xe]", found[1]):
            text = f"{text[: found.start()]}{found[1]}{rest[:end]}{found[2]}{rest[end:]}"
    return text


def misspelling_hint(word: str, names: Iterable[str]) -> str:
    """A sentence, with a leading space, if the word can only be a slip for one of the names.

    Nearness is no guide here: CELU, RReLU, Smish and acos are one letter from other functions.
    """

    def plain(name: str) -> str:
        return name.replace("_", "").replace("ch", "sh")

    def slips(name: str) -> set[str]:
        later = range(1, len(name))
        swapped = {name[: n - 1] + name[n] + name[n - 1] + name[n + 1 :] for n in later}
        doubled = {name[:n] + name[n] + name[n:] for n in later}
        dropped = {name[:n] + name[n + 1 :] for n in later if len(name) > 6}
        return {name} | swapped | doubled | dropped

    meant = [name for name in names if plain(word) in slips(plain(name))]
    return f" Did you mean '{meant[0]}'?" if meant else ""
