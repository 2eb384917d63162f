"""The formula language: arithmetic in `x` and parameters, checked and never run as Python."""

import ast
import math
import re
import warnings
from functools import cache

from fts_bench.activations.formula.notation import (
    SYMBOL,
    SYNONYMS,
    Ambiguous,
    misspelling_hint,
    name_key,
    respelled,
)
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count, listing

MAX_LENGTH = 500
MAX_PARAMETERS = 16
CONSTANTS = {"pi": math.pi, "e": math.e}
_UNARY = """abs asinh atan cos cosh elu erf exp expm1 floor gelu gelu_tanh hardsigmoid hardswish log
log1p logsigmoid mish normcdf relu relu6 selu sigmoid sign silu sin sinh softplus softsign sqrt tan
tanh"""
FUNCTIONS = dict.fromkeys(_UNARY.split(), 1) | {
    "fts": 2,
    "leaky_relu": 2,
    "max": 2,
    "min": 2,
    "pow": 2,
    "clamp": 3,
    "where": 3,
}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow)
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


@cache
def parse(formula: str) -> ast.expr:
    """The formula's syntax tree, which holds nothing but the allowed arithmetic."""
    if len(formula) > MAX_LENGTH:
        raise InputError(
            f"The formula has {len(formula)} characters, and the limit is {MAX_LENGTH}. "
            "Write it as a PyTorch function and pass file.py:name."
        )
    try:
        text = respelled(formula)
    except Ambiguous as doubt:
        raise InputError(f"Cannot read the formula {formula}: {doubt}") from None
    if stray := re.search(r"[^a-zα-ω0-9_+\-*/().,<>=! ]", text):
        raise _mistake(text, stray.start(), f"'{stray[0]}' has no meaning here.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        column = error.offset - 1 if error.offset else len(text)
        reason = error.msg.partition(".")[0]
        hint = "Check the brackets, and write products with *, as in 2*x."
        raise _mistake(text, column, f"{reason}. {hint}") from None
    _check(tree, text)
    _check_parameters(tree, text, formula)
    if not any(node.id == "x" for node in _names(tree)):
        raise _mistake(text, 0, "it does not use x, the input.")
    return tree


def parameters(formula: str) -> list[str]:
    """Their names, in the order of first use."""
    return list(_first_uses(parse(formula)))


def _names(tree: ast.expr) -> list[ast.Name]:
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return sorted(found, key=lambda node: node.col_offset)


def _first_uses(tree: ast.expr) -> dict[str, ast.Name]:
    uses: dict[str, ast.Name] = {}
    for node in _names(tree):
        if node.id not in ("x", *CONSTANTS, *FUNCTIONS):
            uses.setdefault(node.id, node)
    return uses


def _check_parameters(tree: ast.expr, text: str, formula: str) -> None:
    uses = _first_uses(tree)
    typed = set(re.findall(r"[^\W\d]\w*", formula))
    for place, (name, node) in enumerate(uses.items()):
        twins = {other for other in uses if name_key(other) == name_key(name)}
        spellings = sorted({word for word in typed if word.lower() == name} - {"Φ"})
        problem = ""
        if _may_be_arithmetic(name, list(uses)):
            problem = (
                f"'{name}' looks like a product or a function.{_function_hint(name)} Put * between "
                "factors and brackets around an argument, or give the parameter another name."
            )
        elif len(same := spellings if len(twins) == 1 else sorted(twins)) > 1:
            problem = f"{listing(same)} are spellings of one name. Use one, or rename the other."
        elif place == MAX_PARAMETERS:
            problem = f"it has {len(uses)} parameters, and the limit is {MAX_PARAMETERS}."
        if problem:
            raise _mistake(text, _column(node, text), problem)


def _may_be_arithmetic(name: str, others: list[str]) -> bool:
    """Whether a name may be what is left of a product, a call or a power: betax, sqrt2, x2."""
    if re.fullmatch(r"(?!x_?[1-9]|e\d)" + SYMBOL, name):
        return False
    functions, factors = "|".join([*FUNCTIONS, *SYNONYMS]), "|".join([*others, *CONSTANTS])
    patterns = [
        r"x(?!_).*|.*x[\d_]*|.x.|x_\d+|e\d+",
        rf"({functions})(\d+|{SYMBOL})|({SYMBOL})({functions}|e|pi)|.*(lu|ish)\d*",
        rf"({factors}){{2,}}",
    ]
    return bool(re.fullmatch("|".join(patterns), name) or _function_hint(name))


def _function_hint(word: str) -> str:
    return misspelling_hint(word, [*FUNCTIONS, *SYNONYMS])


def _check(node: ast.expr, text: str) -> None:
    children: list[ast.expr] = []
    problem = ""
    match node:
        case ast.Constant(value=int() | float() as number):
            problem = "this number is too large for fp32." if number > 3e38 else ""
        case ast.Name(id=name) if name in FUNCTIONS:
            problem = f"{name} is a function, so its argument must come next, in brackets."
            problem += " A parameter σ is written sigma." * (name == "sigmoid")
        case ast.Name():
            pass
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            children = [node.operand]
        case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
            children = [node.left, node.right]
        case ast.Compare(ops=[op]) if isinstance(op, _COMPARISONS):
            children = [node.left, *node.comparators]
        case ast.IfExp():
            children = [node.test, node.body, node.orelse]
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            children = node.args
            if name not in FUNCTIONS:
                hint = _function_hint(name)
                if re.fullmatch(SYMBOL, name):
                    hint = f" If it is a parameter, put * after it, as in {name}*(x + 1)."
                problem = f"unknown function '{name}'.{hint} `fts-bench activations` lists them."
            elif len(children) != FUNCTIONS[name]:
                wanted = count(FUNCTIONS[name], "argument")
                problem = f"{name} takes {wanted}, not {len(children)}."
        case _:
            problem = (
                "use only numbers, x, parameters, + - * / **, single comparisons and plain "
                "function names, as in where(x > 0, x, t*tanh(x))."
            )
    if problem:
        raise _mistake(text, _column(node, text), problem)
    for child in children:
        _check(child, text)


def _column(node: ast.expr, text: str) -> int:
    return len(text.encode()[: node.col_offset].decode())


def _mistake(text: str, column: int, problem: str) -> InputError:
    return InputError(f"Cannot read the formula: {problem}\n  {text}\n  {' ' * column}^")
