"""Parse and check a formula, such as `x*sigmoid(beta*x)`.

A formula is a Python expression made of numbers, the input `x`, arithmetic, comparisons, and the
constants and functions listed here. Any other name is a parameter. Python's parser reads it, but it
is never run as Python: `module.py` walks the checked syntax tree.
"""

import ast
import math
import re
import warnings
from functools import cache

from fts_bench.activations.formula.notation import (
    SYMBOL,
    SYNONYMS,
    AmbiguousNotation,
    name_key,
    respelled,
)
from fts_bench.activations.formula.typos import misspelling_hint
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import count, listing

MAX_LENGTH = 500
MAX_PARAMETERS = 16
MAX_NUMBER = 3e38  # just under the largest float32

CONSTANTS = {"pi": math.pi, "e": math.e}
_ONE_ARGUMENT_FUNCTIONS = """
    abs asinh atan cos cosh elu erf exp expm1 floor gelu gelu_tanh hardsigmoid hardswish log log1p
    logsigmoid mish normcdf relu relu6 selu sigmoid sign silu sin sinc sinh softplus softsign sqrt
    tan tanh
"""
# Each function's number of arguments. A name means PyTorch's function of that name, unless
# `module.py` says otherwise.
FUNCTIONS = {
    **dict.fromkeys(_ONE_ARGUMENT_FUNCTIONS.split(), 1),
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
_FORBIDDEN_CHARACTER = re.compile(r"[^a-zα-ω0-9_+\-*/().,<>=! ]")


@cache
def parse(formula: str) -> ast.expr:
    """Return the formula's checked syntax tree, or raise an `InputError` that shows the mistake."""
    if len(formula) > MAX_LENGTH:
        raise InputError(
            f"The formula has {len(formula)} characters, and the limit is {MAX_LENGTH}. "
            "Write it as a PyTorch function and pass file.py:name."
        )
    try:
        text = respelled(formula)
    except AmbiguousNotation as error:
        raise InputError(f"Cannot read the formula {formula}: {error}") from None

    tree = _parse_as_python(text)
    _check_node(tree, text)
    _check_parameters(tree, text, formula)
    if not any(node.id == "x" for node in _name_nodes(tree)):
        raise _error_at_column(text, 0, "it does not use x, the input.")
    return tree


def parameters(formula: str) -> list[str]:
    """Return the names of the formula's parameters, in order of first use."""
    return list(_parameter_nodes(parse(formula)))


def _parse_as_python(text: str) -> ast.expr:
    if match := _FORBIDDEN_CHARACTER.search(text):
        raise _error_at_column(text, match.start(), f"'{match[0]}' has no meaning here.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        column = error.offset - 1 if error.offset else len(text)
        reason = error.msg.partition(".")[0]  # Python's further advice is about Python
        hint = "Check the brackets, and write products with *, as in 2*x."
        raise _error_at_column(text, column, f"{reason}. {hint}") from None


def _check_node(node: ast.expr, text: str) -> None:
    """Refuse anything in this subtree that is not part of the formula language."""
    children: list[ast.expr] = []
    match node:
        case ast.Constant(value=int() | float() as number):
            if number > MAX_NUMBER:
                raise _error_at(node, text, "this number is too large for fp32.")
        case ast.Name(id=name):
            if name in FUNCTIONS:
                problem = f"{name} is a function, so its argument must come next, in brackets."
                if name == "sigmoid":  # the user may have typed σ
                    problem += " A parameter σ is written sigma."
                raise _error_at(node, text, problem)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            children = [node.operand]
        case ast.BinOp() if isinstance(node.op, _ARITHMETIC):
            children = [node.left, node.right]
        case ast.Compare(ops=[comparison]) if isinstance(comparison, _COMPARISONS):
            children = [node.left, *node.comparators]
        case ast.IfExp():
            children = [node.test, node.body, node.orelse]
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            _check_call(node, name, text)
            children = node.args
        case _:
            problem = (
                "use only numbers, x, parameters, + - * / **, single comparisons and plain "
                "function names, as in where(x > 0, x, t*tanh(x))."
            )
            raise _error_at(node, text, problem)
    for child in children:
        _check_node(child, text)


def _check_call(call: ast.Call, name: str, text: str) -> None:
    if name not in FUNCTIONS:
        if re.fullmatch(SYMBOL, name):
            hint = f" If it is a parameter, put * after it, as in {name}*(x + 1)."
        else:
            hint = _function_hint(name)
        problem = f"unknown function '{name}'.{hint} `fts-bench activations` lists them."
        raise _error_at(call, text, problem)
    if len(call.args) != FUNCTIONS[name]:
        expected = count(FUNCTIONS[name], "argument")
        raise _error_at(call, text, f"{name} takes {expected}, not {len(call.args)}.")


def _check_parameters(tree: ast.expr, text: str, formula: str) -> None:
    """Refuse names that are more likely mistakes than parameters, and too many parameters."""
    nodes = _parameter_nodes(tree)
    names = list(nodes)
    for index, (name, node) in enumerate(nodes.items()):
        if _looks_like_arithmetic(name, names):
            problem = (
                f"'{name}' looks like a product or a function.{_function_hint(name)} Put * between "
                "factors and brackets around an argument, or give the parameter another name."
            )
            raise _error_at(node, text, problem)
        spellings = _spellings(name, names, formula)
        if len(spellings) > 1:
            problem = (
                f"{listing(spellings)} are spellings of one name. Use one, or rename the other."
            )
            raise _error_at(node, text, problem)
        if index == MAX_PARAMETERS:
            problem = f"it has {len(names)} parameters, and the limit is {MAX_PARAMETERS}."
            raise _error_at(node, text, problem)


def _spellings(name: str, parameter_names: list[str], formula: str) -> list[str]:
    """Return the ways in which the formula writes this parameter: beta and β, or A and a."""
    equivalent = sorted(other for other in parameter_names if name_key(other) == name_key(name))
    if len(equivalent) > 1:
        return equivalent
    # The syntax tree is in lower case, so look for capitals in what the user typed.
    typed_words = set(re.findall(r"[^\W\d]\w*", formula))
    typed_words.discard("Φ")  # the normal CDF, and not a capital φ
    return sorted(word for word in typed_words if word.lower() == name)


def _looks_like_arithmetic(name: str, parameter_names: list[str]) -> bool:
    """Return whether a name may be a product, call or power that lost its signs, such as betax."""
    may_be_power = re.match(r"x_?[1-9]|e\d", name)
    if re.fullmatch(SYMBOL, name) and not may_be_power:
        return False

    function = "|".join([*FUNCTIONS, *SYNONYMS])
    factor = "|".join([*parameter_names, *CONSTANTS])
    suspicious_patterns = [
        r"x(?!_).*",  # xa, x2
        r".*x[\d_]*",  # betax, ax2
        r".x.",  # axb
        r"x_\d+|e\d+",  # x_2, e2
        rf"({function})(\d+|{SYMBOL})",  # sqrt2, tanha
        rf"({SYMBOL})({function}|e|pi)",  # aexp, ae
        r".*(lu|ish)\d*",  # an activation that formulas lack: celu, smish
        rf"({factor}){{2,}}",  # ab, where a and b are parameters too
    ]
    if any(re.fullmatch(pattern, name) for pattern in suspicious_patterns):
        return True
    is_misspelt_function = bool(_function_hint(name))
    return is_misspelt_function


def _function_hint(word: str) -> str:
    return misspelling_hint(word, [*FUNCTIONS, *SYNONYMS])


def _name_nodes(tree: ast.expr) -> list[ast.Name]:
    """Return every use of a name, from left to right."""
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return sorted(nodes, key=lambda node: node.col_offset)


def _parameter_nodes(tree: ast.expr) -> dict[str, ast.Name]:
    """Return the first use of each parameter, by name."""
    first_uses: dict[str, ast.Name] = {}
    for node in _name_nodes(tree):
        if node.id not in ("x", *CONSTANTS, *FUNCTIONS):
            first_uses.setdefault(node.id, node)
    return first_uses


def _error_at(node: ast.expr, text: str, problem: str) -> InputError:
    # `col_offset` counts UTF-8 bytes, and a Greek letter takes two.
    column = len(text.encode()[: node.col_offset].decode())
    return _error_at_column(text, column, problem)


def _error_at_column(text: str, column: int, problem: str) -> InputError:
    """Return an error that shows the formula with a caret under the mistake."""
    return InputError(f"Cannot read the formula: {problem}\n  {text}\n  {' ' * column}^")
