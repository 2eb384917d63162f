"""Rewrite a formula from the notation of papers into Python's syntax.

Users paste formulas from PDFs and LaTeX. `respelled` turns, for example:

    xσ(βx)       into   x*sigmoid(β*x)
    x/(1 + |x|)  into   x/(1 + abs(x))
    sin²(x)      into   sin(x)**(2)

Notation that has two readings, such as 1/2x, is refused. Checking that the result is a valid
formula is left to `syntax.py`.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise

# Other names for the functions in `syntax.FUNCTIONS`.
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
    "lambda": "λ",  # not a function, but a parameter whose name Python reserves
}

# The Greek letters that can name a parameter. π is the constant, and σ is the sigmoid.
_GREEK_NAMES = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron
rho tau upsilon phi chi psi omega"""
_GREEK = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξορτυφχψω", strict=True))
_GREEK_NAME = "|".join(_GREEK)

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ˣ"
_SUPERSCRIPT_TO_PLAIN = str.maketrans(_SUPERSCRIPTS, "0123456789-x")
_SIGNS_TO_PYTHON = str.maketrans(
    {
        "σ": " sigmoid",
        "π": " pi ",
        "√": " sqrt",
        "≤": "<=",
        "≥": ">=",
        "≠": "!=",
        "÷": "/",
        "^": "**",
        "{": "(",
        "}": ")",
        "[": "(",
        "]": ")",
    }
)
_PYTHON_KEYWORDS = ("if", "else", "and", "or", "not")

# The rest of the constants are regular expressions, for text in lower case.

_NUMBER = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_SUBSCRIPT = r"(?:_?\d+|_[a-z])?"
# One letter or a Greek letter's name, with any subscript: a, β1 or alpha_p. It stands for a number.
SYMBOL = rf"(?:{_GREEK_NAME}|sigma|pi|[a-zα-ω]){_SUBSCRIPT}"
# The symbols that multiply a bracket after them, as in α(x + 1). Any other symbol may name a
# function there, as in H(x), θ(x) and beta(x).
_FACTOR_BEFORE_BRACKET = rf"pi|[xteabckαβγεηκλμνξρτω]{_SUBSCRIPT}"

# xtanh(x) is a product, but xSiLU and xGELU are the names of other activations.
_ELEMENTARY_FUNCTION = r"(?:(?:arc|a)?(?:sin|cos|tan)h?|sinc|exp|erf|log|ln|sigmoid|softplus|e)\b"
# A letter that is a factor by itself, even though more letters follow it.
_ONE_LETTER_FACTOR = "|".join(
    [
        r"[α-ω](?![0-9_])",  # the β of βx
        r"[a-df-z](?=x\b)",  # the a of ax. Not e, since ex may be a badly pasted e^x.
        rf"x(?={_ELEMENTARY_FUNCTION})",  # the x of xtanh(x)
    ]
)
_NAME = r"[a-zα-ω_][a-z0-9_]*"
# Matches a pair: the spaces before a token, and the token.
_TOKEN = re.compile(rf"( *)([{_SUPERSCRIPTS}]+|{_NUMBER}|{_ONE_LETTER_FACTOR}|{_NAME}|\*\*|\S)")

# What may follow √ without brackets: one whole number, or one letter.
_RADICAND = rf"(?>{_NUMBER})|[a-zα-ω](?![a-z])"
# Pasting from a PDF loses the bar over a root. In √2π, it may have covered the π. It clearly ends
# only before a closing bracket, a comma, a * or the end of the text.
_ROOT_OF_UNCLEAR_REACH = rf"√ *(?:{_RADICAND})(?! *(?:$|[)}}\],]|\*(?!\*)))"
# Pasting also lowers exponents, so e-x and e-1.7x may be powers. The e must not end a longer name
# (xe-x still counts), nor be part of a number such as 2e-1.
_LOWERED_EXPONENT = r"(?<![a-wyz_])e-[a-zα-ω(|]|(?<![a-wyz_\d.])e-[\d.]+\*?x"

_MODULE_PREFIX = r"\b(?:(?:torch|nn|functional|f|np|numpy|math)\.)+(?=[a-z])"
# ln2 at the end of a term.
_LOG_WITHOUT_BRACKETS = r"(?<![a-wyz])ln *(\d+)(?= *(?:$|[-+),]))"
# The sin² or sin**2 before a bracket. Negative powers are left alone: tan⁻¹ is not a reciprocal.
_POWER_OF_FUNCTION = re.compile(
    r"(?!pi\b)(?<![a-z])(?P<name>[a-z]{2}[a-z0-9_]*)(?P<power>[²³⁴]|\*\*\d|\*\*\(\d\)) *(?=\()"
)


class AmbiguousNotation(ValueError):
    """The notation has more than one reading. The message says how to make it clear."""


def respelled(formula: str) -> str:
    """Return the formula in Python's syntax. One that already is only gets lower-cased."""
    # Handle the two capitals that lower-casing would turn into the parameters γ and φ.
    if "Γ(" in formula:
        raise AmbiguousNotation("there is no gamma function.")
    text = _plain_letters(formula.replace("Φ", " normcdf"))

    if re.search(_ROOT_OF_UNCLEAR_REACH, text):
        raise AmbiguousNotation(
            "it is unclear how far the √ reaches. Add brackets, as in √(2)x or √(1 + x²)."
        )
    if re.search(_LOWERED_EXPONENT, text):
        raise AmbiguousNotation("e- may be a power. Write e^(-x), or e - x with spaces.")

    text = re.sub(_MODULE_PREFIX, "", text)  # torch.tanh(x) to tanh(x)
    text = re.sub(rf"√ *({_RADICAND})", r"√(\1)", text)  # √2 to √(2)
    text = text.translate(_SIGNS_TO_PYTHON)
    text = re.sub(_LOG_WITHOUT_BRACKETS, r"ln(\1)", text)
    text = _move_powers_of_functions(text)
    return _rewrite_tokens(text).strip()


def name_key(name: str) -> str:
    """Return one spelling for all ways to write a parameter: β₁, beta1 and Beta_{1} give β1."""
    plain = _plain_letters(name).replace("_", "").strip()
    # A Greek letter's name, followed by at most a subscript.
    return re.sub(rf"^({_GREEK_NAME})(?=[a-z]?$|\d)", lambda match: _GREEK[match[0]], plain)


def _plain_letters(text: str) -> str:
    """Lower-case the text, and replace typographic letters and subscripts with plain ones."""

    def plain(match: re.Match[str]) -> str:
        return unicodedata.normalize("NFKC", match[0])

    text = re.sub("[ℎ𝐀-𝟿µϵϑϕϰϱ]", plain, text)  # mathematical italics, and variants of Greek
    # A space after each subscript ends the name, since β₁x is a product.
    text = re.sub("[₀-₉]+", lambda match: f"{plain(match)} ", text)
    text = re.sub("[ₐ-ₜᵢⱼ]+", lambda match: f"_{plain(match)} ", text)
    text = re.sub(r"_\{(\w+)\}", r"_\1 ", text)  # LaTeX's β_{1}
    return re.sub(r"\s", " ", text.lower())


def _move_powers_of_functions(text: str) -> str:
    """Rewrite sin²(x) as sin(x)²."""
    # Work from the right, so that an edit does not shift the matches still to come.
    for match in reversed(list(_POWER_OF_FUNCTION.finditer(text))):
        is_product = re.fullmatch("[a-z][xe]", match["name"])  # as in ax²(1 + x)
        end = _end_of_brackets(text, match.end())
        if end is not None and not is_product:
            argument = text[match.end() : end]
            text = text[: match.start()] + match["name"] + argument + match["power"] + text[end:]
    return text


def _end_of_brackets(text: str, start: int) -> int | None:
    """Return the index after the bracket that closes the one at `start`, or None if none does."""
    depth = 0
    for index in range(start, len(text)):
        if text[index] == "(":
            depth += 1
        elif text[index] == ")":
            depth -= 1
        if depth == 0:
            return index + 1
    return None


@dataclass
class _OpenBracket:
    sign: str  # "(" or "|", or empty for the formula as a whole
    last_operator: str = ""  # the latest binary operator directly inside this bracket


def _rewrite_tokens(text: str) -> str:
    """Write out implied products, superscripts, |absolute values| and synonyms."""
    output = ""
    brackets = [_OpenBracket("")]
    after_value = False  # whether the previous token ended a value: a number, a symbol or a bracket

    tokens = [*_TOKEN.findall(text), ("", "")]  # the last token needs a next one too
    for (spaces, token), (_, next_token) in pairwise(tokens):
        if token[0] in _SUPERSCRIPTS:
            output += f"**({_exponent(token)})"
            continue

        # A bar closes an absolute value if one is open and a value precedes it. Otherwise it opens.
        closes = token == ")" or (token == "|" and after_value and brackets[-1].sign == "|")
        opens = token in ("(", "|") and not closes
        is_number = re.fullmatch(_NUMBER, token) is not None
        is_name = token.isidentifier() and token not in _PYTHON_KEYWORDS

        is_implied_product = after_value and (opens or is_name)
        if is_implied_product:
            _require_clear_product(brackets[-1].last_operator, token)
            output += "*"
        else:
            output += spaces

        if token == "|":
            output += ")" if closes else "abs("
        else:
            output += SYNONYMS.get(token, token)

        if opens:
            brackets.append(_OpenBracket(token))
        elif closes and len(brackets) > 1:
            brackets.pop()
        elif after_value and not is_name and not is_number:
            brackets[-1].last_operator = token

        symbol_pattern = _FACTOR_BEFORE_BRACKET if next_token == "(" else SYMBOL
        after_value = closes or is_number or re.fullmatch(symbol_pattern, token) is not None
    return output


def _exponent(superscript: str) -> str:
    """Return a superscript in Python's syntax: ² as 2, ⁻²ˣ as -2*x, and ˣ as 1*x."""
    plain = superscript.translate(_SUPERSCRIPT_TO_PLAIN)
    with_coefficient = re.sub(r"(?<!\d)x", "1x", plain)
    return with_coefficient.replace("x", "*x")


def _require_clear_product(last_operator: str, token: str) -> None:
    """Refuse an implied product after / or **: 1/2x may mean 1/(2x) or (1/2)x."""
    if last_operator in ("/", "**"):
        raise AmbiguousNotation(
            f"it is unclear how far the {last_operator} before '{token}' reaches. Add "
            "brackets, as in 1/(2x), (1/2)x, e^(2x) or (x^2)tanh(x)."
        )
