"""Compile an optimizer's update rule, from `kernels/update_rules.py`, into a CPU kernel."""

from typing import Any

from numba import types

from fts_bench.kernels.cpu import simd
from fts_bench.kernels.cpu.compilation import compiled_function
from fts_bench.kernels.update_rules import UpdateRule, rules_for
from fts_bench.util.generated import generated_module

# Every rule by name, as a function of SIMD vectors. The generated source imports this.
RULES = rules_for(vars(simd), simd.inlined)

_SIGNATURE = types.none(*[types.int64] * 6)
_TEMPLATE = """\
from fts_bench.kernels.cpu.simd import LINE, load, load_float, store
from fts_bench.kernels.cpu.weight_update import RULES

rule = RULES["{name}"]
MOMENTS = {moments}

def update(weights, gradient, moments, lines, coefficients, decays):
    lr = load_float(coefficients)
    decay = load_float(coefficients + 4) if decays else 0.0
    # The rule gives these three their meaning, such as momentum or Adam's betas.
    a = load_float(coefficients + 8)
    b = load_float(coefficients + 12)
    c = load_float(coefficients + 16)
    for offset in range(0, lines * LINE, LINE):
        w = load(weights + offset)
        m_address = moments + MOMENTS * offset
        v_address = m_address + LINE
        # A rule ignores the moments that it doesn't keep, so any vector can stand in for them.
        m = load(m_address) if MOMENTS > 0 else w
        v = load(v_address) if MOMENTS > 1 else w
        w, m, v = rule(w, load(gradient + offset), m, v, lr, decay, a, b, c)
        store(weights + offset, w)
        if MOMENTS > 0:
            store(m_address, m)
        if MOMENTS > 1:
            store(v_address, v)
"""


def compiled_update(rule: UpdateRule) -> Any:
    """Return a compiled function that takes one optimizer step on adjacent weights, in place.

    Kernels call it by its `.address`, with six integers:

        weights, gradient   addresses of `lines` vectors of 16 floats
        moments             address of the optimizer's state: `rule.moments` vectors side by side
                            for each vector of weights
        lines               how many vectors to update
        coefficients        address of this step's learning rate and other float32 coefficients
        decays              whether weight decay applies
    """
    source = _TEMPLATE.format(name=rule.name, moments=rule.moments)
    return compiled_function(generated_module(source).update, _SIGNATURE)
