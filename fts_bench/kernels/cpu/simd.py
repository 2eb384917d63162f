"""Explicit vectors for Numba. LLVM splits them into the host's registers: AVX-512, AVX2 or NEON.

Memory is addressed by plain integers, so that no kernel counts references or checks shapes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16  # floats in a cache line
LINE = 64  # bytes in one
AHEAD = 4096  # bytes by which a stream prefetches: the processor itself stops at each page
WIDE = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
Vec = Any  # a Vector, inside a kernel

# nogil lets threads share the data. Without Python wrappers, inner kernels compile much sooner.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Any = njit(**_INNER)
inlined: Any = njit(**_INNER, forceinline=True)
entry_point: Any = njit(**_OPTIONS)
intrinsic: Any = extending.intrinsic

_F32, _I1, _I8, _I32, _I64 = ir.FloatType(), *map(ir.IntType, (1, 8, 32, 64))


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")

    @property
    def llvm(self) -> Any:
        element = {types.float32: _F32, types.int32: _I32, types.boolean: _I1}[self.element]
        return ir.VectorType(element, LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


FLOATS, INTS, MASK = Vector(types.float32), Vector(types.int32), Vector(types.boolean)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.element)
    first = builder.insert_element(ir.Constant(wanted.llvm, None), scalar, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _llvm_call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}f32"
    )
    return builder.call(function, values)


def _pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _define_operator(op: Any, on_floats: str, on_ints: str, compares: bool = False) -> None:
    """Give vectors a Python operator. A scalar operand is spread over the lanes."""

    @type_callable(op)
    def _type(context: Any) -> Callable[..., Any]:
        def typer(a: Any, b: Any) -> Any:
            vector = next((kind for kind in (a, b) if isinstance(kind, Vector)), None)
            return MASK if vector and compares else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, Vector))
        a, b = (
            _spread(context, builder, value, kind, vector)
            for value, kind in zip(values, signature.args, strict=True)
        )
        floats = vector.element == types.float32
        if not compares:
            return getattr(builder, on_floats if floats else on_ints)(a, b)
        if not floats:
            return builder.icmp_signed(on_ints, a, b)
        compare = builder.fcmp_unordered if on_floats == "!=" else builder.fcmp_ordered
        return compare(on_floats, a, b)

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(op, *kinds)(lower)


for _instructions in (
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", ""),
    (operator.and_, "", "and_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "ashr"),
):
    _define_operator(*_instructions)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _sign, _sign, compares=True)


def _unary(result: Any, build: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def unary(_: Any, x: Any) -> Any:
        return result(x), lambda context, builder, signature, values: build(builder, values[0])

    return unary


abs = _unary(FLOATS, lambda b, x: _llvm_call(b, "fabs", x))
sqrt = _unary(FLOATS, lambda b, x: _llvm_call(b, "sqrt", x))
floor = _unary(FLOATS, lambda b, x: _llvm_call(b, "floor", x))
to_floats = _unary(FLOATS, lambda b, x: b.sitofp(x, FLOATS.llvm))
as_floats = _unary(FLOATS, lambda b, x: b.bitcast(x, FLOATS.llvm))
as_ints = _unary(INTS, lambda b, x: b.bitcast(x, INTS.llvm))
lowest_bit = _unary(types.int64, lambda b, x: b.cttz(x, _I1(1)))
load_float = _unary(types.float32, lambda b, x: b.load(_pointer(b, x, _F32)))
load_word = _unary(types.int64, lambda b, x: b.load(_pointer(b, x, _I64)))
load = _unary(FLOATS, lambda b, x: b.load(_pointer(b, x, FLOATS.llvm), align=4))
load_bytes = _unary(
    FLOATS,
    lambda b, x: b.uitofp(b.load(_pointer(b, x, ir.VectorType(_I8, LANES)), align=1), FLOATS.llvm),
)
mask_bits = _unary(types.uint16, lambda b, x: b.bitcast(x, ir.IntType(LANES)))


@intrinsic
def zeros(_: Any) -> Any:
    return FLOATS(), lambda *_: ir.Constant(FLOATS.llvm, None)


@intrinsic
def lane_numbers(_: Any) -> Any:
    return INTS(), lambda *_: ir.Constant(INTS.llvm, list(range(LANES)))


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    """Write a vector or a scalar."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _pointer(builder, values[0], values[1].type), align=2)

    return types.none(types.int64, value), build


def masked(builder: Any, action: str, address: Any, count: Any, *value: Any) -> Any:
    """Load or store the first `count` lanes, which may be none or more than there are."""
    if value and not WIDE:  # AMD's masked stores are very slow before AVX-512
        with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES)), True) as (whole, part):
            with whole:
                builder.store(value[0], _pointer(builder, address, FLOATS.llvm), align=4)
            with part:
                _through_mask(builder, action, address, count, *value)
        return None
    return _through_mask(builder, action, address, count, *value)


def _through_mask(builder: Any, action: str, address: Any, count: Any, *value: Any) -> Any:
    some = builder.select(builder.icmp_signed("<", count, _I64(LANES)), count, _I64(LANES))
    first = builder.insert_element(ir.Constant(INTS.llvm, None), builder.trunc(some, _I32), _I32(0))
    lanes = ir.Constant(INTS.llvm, list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, _shuffle(builder, first, first, [0] * LANES))
    rest = [] if value else [ir.Constant(FLOATS.llvm, None)]
    given = [*value, _pointer(builder, address, FLOATS.llvm), _I32(4), mask, *rest]
    kind = ir.FunctionType(ir.VoidType() if value else FLOATS.llvm, [each.type for each in given])
    name = f"llvm.masked.{action}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)


@intrinsic
def load_part(_: Any, address: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros after them. It touches no memory beyond."""
    signature = FLOATS(types.int64, types.int64)
    return signature, lambda context, builder, _, values: masked(builder, "load", *values)


@intrinsic
def store_part(_: Any, address: Any, value: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        masked(builder, "store", values[0], values[2], values[1])

    return types.none(types.int64, FLOATS, types.int64), build


@intrinsic
def spread(_: Any, x: Any) -> Any:
    return FLOATS(x), lambda context, builder, _, xs: _spread(context, builder, xs[0], x, FLOATS)


def _across(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Fold the lanes in halves, and leave the result in each."""

    def build(builder: Any, x: Any) -> Any:
        for half in (8, 4, 2, 1):
            x = combine(builder, x, _shuffle(builder, x, x, [n ^ half for n in range(LANES)]))
        return x

    return _unary(FLOATS, build)


total = _across(lambda b, x, y: b.fadd(x, y))
largest = _across(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))


def _on_floats(context: Any, builder: Any, values: Any, kinds: Any) -> list[Any]:
    return [_spread(context, builder, *pair, FLOATS) for pair in zip(values, kinds, strict=True)]


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _llvm_call(builder, "fmuladd", *_on_floats(context, builder, values, signature.args))

    return FLOATS(a, b, c), build


@intrinsic
def where(_: Any, test: Any, yes: Any, no: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = _on_floats(context, builder, values[1:], signature.args[1:])
        return builder.select(values[0], *choices)

    return FLOATS(test, yes, no), build


# A tile is a tuple of vectors. LLVM would pad one long vector to a power of two, and spill it.
@intrinsic(prefer_literal=True)
def zero_tile(_: Any, lines: Any) -> Any:
    tile = types.UniTuple(FLOATS, lines.literal_value)
    return tile(lines), lambda context, *_: ir.Constant(context.get_value_type(tile), None)


@intrinsic
def zeros_like(_: Any, tile: Any) -> Any:
    return tile(tile), lambda context, *_: ir.Constant(context.get_value_type(tile), None)


def _opaque(builder: Any, address: Any) -> Any:
    """The same address, through an empty assembly block that hides how it was summed."""
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", [address], False)


def in_order(builder: Any, vectors: list[Any]) -> None:
    """Hold later loads back until these are computed, or LLVM would hoist them and spill sums."""
    if builder.module.triple.startswith("x86"):
        registers = [range(LANES)] if WIDE else [range(4), range(8, 12)]
        parts = [_shuffle(builder, x, x, list(lanes)) for x in vectors for lanes in registers]
        kind = ir.FunctionType(ir.VoidType(), [part.type for part in parts])
        builder.asm(kind, "", "v," * len(parts) + "~{memory}", parts, True)


def _lines(builder: Any, address: Any, tile: Any) -> list[Any]:
    # Hidden, or each multiply-add would repeat the sum as an indexed operand, which is slower.
    first = _pointer(builder, _opaque(builder, address), FLOATS.llvm)
    return [builder.gep(first, [_I32(line)]) for line in range(len(tile))]


@intrinsic
def load_tile(_: Any, address: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lines = [builder.load(line, align=4) for line in _lines(builder, values[0], like)]
        return context.make_tuple(builder, like, lines)

    return like(types.int64, like), build


@intrinsic
def store_tile(_: Any, address: Any, tile: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for index, line in enumerate(_lines(builder, values[0], tile)):
            builder.store(builder.extract_value(values[1], index), line, align=4)

    return types.none(types.int64, tile), build


@intrinsic
def fma_tile(_: Any, factor: Any, tile: Any, addend: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        spread = _spread(context, builder, values[0], factor, FLOATS)
        pairs = zip(*(cgutils.unpack_tuple(builder, value) for value in values[1:]), strict=True)
        sums = [_llvm_call(builder, "fmuladd", spread, *pair) for pair in pairs]
        return context.make_tuple(builder, tile, sums)

    return tile(factor, tile, addend), build


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [_pointer(builder, address, _I8), _I32(0), _I32(2), _I32(1)])


# Asks for a line to be brought into L2. Any address is safe.
prefetch = _unary(types.none, _prefetch)


@intrinsic
def prefetch_tile(_: Any, address: Any, like: Any) -> Any:
    """Prefetch as many lines as `like` has, and give the address after them."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for line in range(len(like)):
            _prefetch(builder, builder.add(values[0], _I64(line * LINE)))
        # Hidden, or LLVM would unroll a loop that mostly runs once.
        return _opaque(builder, builder.add(values[0], _I64(len(like) * LINE)))

    return types.int64(types.int64, like), build


load_shared = _unary(types.int64, lambda b, x: b.load_atomic(_pointer(b, x, _I64), "acquire", 8))


@intrinsic
def add_shared(_: Any, address: Any, amount: Any) -> Any:
    """Add atomically. Whoever loads the sum also sees this thread's earlier writes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.atomic_rmw("add", _pointer(builder, values[0], _I64), values[1], "release")

    return types.none(types.int64, types.int64), build


@intrinsic
def swap_shared(_: Any, address: Any, expected: Any, new: Any) -> Any:
    """Store `new` if the word is still `expected`, atomically, and say whether it was."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(_pointer(builder, values[0], _I64), *values[1:], "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(*[types.int64] * 3), build


@intrinsic
def pause(_: Any) -> Any:
    """While waiting, leave the core to its other hardware thread."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if builder.module.triple.startswith("x86"):
            kind, name = ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse2.pause"
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])

    return types.none(), build


@intrinsic
def transpose(_: Any, source: Any, source_pitch: Any, target: Any, target_pitch: Any) -> Any:
    """Copy a 16 × 16 square of floats, transposed.

    It goes in strips of four columns. Loads put each quarter of a register in place, which leaves
    only the cheap shuffles that stay within a quarter.
    """
    quarter, lanes = ir.VectorType(_F32, 4), LANES if WIDE else LANES // 2

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def cell(start: Any, pitch: Any, row: int, column: int, kind: Any) -> Any:
            offset = builder.add(builder.mul(pitch, _I64(row)), _I64(4 * column))
            return _pointer(builder, builder.add(start, offset), kind)

        def gather(rows: range, column: int) -> Any:
            if len(rows) == 1:
                return builder.load(cell(values[0], values[1], rows[0], column, quarter), align=4)
            half = len(rows) // 2
            parts = gather(rows[:half], column), gather(rows[half:], column)
            return _shuffle(builder, *parts, list(range(4 * len(rows))))

        def mix(a: Any, b: Any, picks: tuple[int, ...]) -> Any:
            order = [
                at + pick % 4 + lanes * (pick // 4) for at in range(0, lanes, 4) for pick in picks
            ]
            return _shuffle(builder, a, b, order)

        for column in range(0, LANES, 4):
            for top in range(0, LANES, lanes):
                a, b, c, d = (gather(range(top + n, top + lanes, 4), column) for n in range(4))
                for pair, picks in enumerate([(0, 4, 1, 5), (2, 6, 3, 7)]):
                    upper, lower = mix(a, b, picks), mix(c, d, picks)
                    for n, halves in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)]):
                        row = mix(upper, lower, halves)
                        place = cell(values[2], values[3], column + 2 * pair + n, top, row.type)
                        builder.store(row, place, align=4)

    return types.none(*[types.int64] * 4), build


# What is compiled apart and called by its address, so that the step compiles once for all of them.
ACTIVATE = types.none(*[types.int64] * 7)
UPDATE = types.none(*[types.int64] * 6)


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call a function of whole numbers, which are given as a tuple."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), arguments, strict=True)
        words = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        kind = ir.FunctionType(ir.VoidType(), [_I64] * len(words))
        builder.call(_pointer(builder, values[0], kind), words)

    return types.none(types.int64, arguments), build
