"""The formula language: arithmetic in `x` and `t`, checked here and never run as Python."""

import ast
import math
import re
import warnings
from functools import cache

from fts_bench.activations.notation import SYNONYMS, Ambiguous, misspelling_hint, respelled
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count

MAX_LENGTH = 500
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
def parse(formula: str, setting: str = "") -> ast.expr:
    """The formula's syntax tree, which holds nothing but the allowed arithmetic.

    `setting` is what the user wrote after it, for a hint that can be copied whole.
    """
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
    _require_t_as_parameter(tree, text, setting)
    _check(tree, text)
    if not _mentions(tree, "x"):
        raise _mistake(text, 0, "it does not use x, the input.")
    return tree


def has_parameter(formula: str) -> bool:
    return _mentions(parse(formula), "t")


def _mentions(tree: ast.expr, variable: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == variable for node in ast.walk(tree))


def _require_t_as_parameter(tree: ast.expr, text: str, setting: str) -> None:
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called}
    unknown = names - {"x", *CONSTANTS, *FUNCTIONS}
    if len(unknown) == 1 and "x" in names and (name := unknown.pop()) != "t":
        if "x" in name or name.startswith((*FUNCTIONS, *SYNONYMS)):
            return  # more likely a product or a call, as betax and sqrt2 are
        whole_name = re.compile(rf"\b{name}\b")
        if place := whole_name.search(text):
            spelling = whole_name.sub("t", text) + (setting or ":VALUE")
            raise _mistake(text, place.start(), f"the parameter is called t. Write '{spelling}'.")


def _check(node: ast.expr, text: str) -> None:
    children: list[ast.expr] = []
    problem = ""
    match node:
        case ast.Constant(value=int() | float() as number):
            problem = "this number is too large for fp32." if number > 3e38 else ""
        case ast.Name(id=name) if name in FUNCTIONS:
            problem = f"{name} is a function, so its argument must come next, in brackets."
        case ast.Name(id=name):
            if name not in ("x", "t", *CONSTANTS):
                problem = f"unknown name '{name}'. The input is x and the parameter is t."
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
                hint = misspelling_hint(name, [*FUNCTIONS, *SYNONYMS])
                problem = f"unknown function '{name}'.{hint} `fts-bench activations` lists them."
            elif len(children) != FUNCTIONS[name]:
                wanted = count(FUNCTIONS[name], "argument")
                problem = f"{name} takes {wanted}, not {len(children)}."
        case _:
            problem = (
                "use only numbers, x, t, + - * / **, single comparisons and plain function "
                "names, as in where(x > 0, x, t*tanh(x))."
            )
    if problem:
        raise _mistake(text, len(text.encode()[: node.col_offset].decode()), problem)
    for child in children:
        _check(child, text)


def _mistake(text: str, column: int, problem: str) -> InputError:
    return InputError(f"Cannot read the formula: {problem}\n  {text}\n  {' ' * column}^")
