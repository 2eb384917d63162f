"""The paper's five networks."""

from fts_bench.models.architectures import Dense
from fts_bench.paper.presets import PAPER_WIDTHS

PAPER_MODELS = [
    Dense(name, hidden, name.replace("dfnn", "DFNN")) for name, hidden in PAPER_WIDTHS.items()
]
