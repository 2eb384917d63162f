"""The settings of the experiments in the FTS paper (Chieng et al. 2018).

They are also the commands' defaults. An activation is written as after `-a`, with its parameter
after a colon. The paper's networks are in `models/registry.py`.
"""

# The existing activations that the paper compares FTS (Flatten-T Swish) with.
PAPER_RIVALS = ("relu", "lrelu:0.01", "lrelu:0.25", "elu", "softplus", "swish", "frelu:-0.398")
# FTS at the threshold that the paper recommends, T = -0.2.
PAPER_FTS = "fts:-0.2"
# How many runs the paper averages for each result.
PAPER_RUNS = 5

# The first network in the paper's Table 2.
FIRST_MODEL = "dfnn-5a"

# The network and the activations whose training curves the paper compares in its Fig. 7.
CONVERGENCE_MODEL = "dfnn-8"
CONVERGENCE_ROWS = ("relu", PAPER_FTS)
