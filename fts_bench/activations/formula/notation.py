"""Formulas and names as papers print them, respelled as Python's arithmetic."""

import re
import unicodedata
from collections.abc import Iterable
from functools import partial
from itertools import accumulate, pairwise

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
    "lambda": "λ",  # Python's parser keeps the word for itself
}
# Without π, the constant, and σ, the sigmoid.
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron
rho tau upsilon phi chi psi omega"""
_GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξορτυφχψω", strict=True))
_SUBSCRIPT = r"(?:_?\d+|_[a-z])?"
# A name that can only stand for a number: a, β₁ or alpha_p.
SYMBOL = rf"(?:{'|'.join(_GREEK)}|sigma|pi|[a-zα-ω]){_SUBSCRIPT}"
# These multiply a bracket that follows. Others, as in H(x), θ(x) and beta(x), may be functions.
_FACTOR = rf"pi|[xteabckαβγεηκλμνξρτω]{_SUBSCRIPT}"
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
    if "Γ(" in formula:
        raise Ambiguous("there is no gamma function.")
    text = _plain_letters(formula.replace("Φ", " normcdf"))  # φ is the density
    for pattern, doubt in _FLATTENED.items():
        if re.search(pattern, text):
            raise Ambiguous(doubt)
    text = re.sub(r"\b(?:(?:torch|nn|functional|f|np|numpy|math)\.)+(?=[a-z])", "", text)
    text = re.sub(rf"√ *({_RADICAND})", r"√(\1)", text).translate(_SIGNS)
    text = _powers_moved(re.sub(r"(?<![a-wyz])ln *(\d+)(?= *(?:$|[-+),]))", r"ln(\1)", text))
    written, after_value = "", False
    # For each open bracket: its sign, and the operator whose operand is being read.
    brackets, operators = [""], [""]
    for (space, token), (_, following) in pairwise([*_TOKEN.findall(text), ("", "")]):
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
        is_value = re.fullmatch(_FACTOR if following == "(" else SYMBOL, token) is not None
        after_value = closes or is_number or is_value
    return written.strip()


def name_key(name: str) -> str:
    """What all the spellings of one parameter share: β₁, beta1 and Beta_{1}."""
    plain = _plain_letters(name).replace("_", "").strip()
    return re.sub(f"^({'|'.join(_GREEK)})(?=[a-z]?$|\\d)", lambda word: _GREEK[word[0]], plain)


def _plain_letters(text: str) -> str:
    plain = partial(unicodedata.normalize, "NFKC")
    text = re.sub("[ℎ𝐀-𝟿µϵϑϕϰϱ]", lambda variant: plain(variant[0]), text)
    # The space ends the name, since β₁x is a product.
    text = re.sub("[₀-₉]+", lambda low: f"{plain(low[0])} ", text)
    text = re.sub("[ₐ-ₜᵢⱼ]+", lambda low: f"_{plain(low[0])} ", text)
    return re.sub(r"\s", " ", re.sub(r"_\{(\w+)\}", r"_\1 ", text).lower())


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
