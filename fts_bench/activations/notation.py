"""Formulas and names as papers print them, respelled as Python's arithmetic."""

import re
from collections.abc import Iterable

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
_VALUES = {"x", "t", "pi", "e"}
_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ˣ"
_LOWERED = str.maketrans(_RAISED, "0123456789-x")
_SIGNS = str.maketrans(
    {"σ": " sigmoid", "π": " pi ", "√": " sqrt", "≤": "<=", "≥": ">=", "≠": "!=", "÷": "/"}
    | {"^": "**", "{": "(", "}": ")", "[": "(", "]": ")"}
)
_TOKEN = re.compile(rf"( *)([{_RAISED}]+|{_NUMBER}|[a-zα-ω_][a-z0-9_]*|\*\*|\S)")


class Ambiguous(ValueError):
    """Papers read this notation in more than one way."""


def respelled(formula: str) -> str:
    """Plain arithmetic stays as it is, but for letter case."""
    text = re.sub(r"\s", " ", formula.lower())
    text = re.sub(r"\b(?:(?:torch|nn|functional|f|np|numpy|math)\.)+(?=[a-z])", "", text)
    text = re.sub(rf"√ *({_NUMBER}|[xtπe](?![a-z]))", r"√(\1)", text).translate(_SIGNS)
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
