"""The paper's networks and rows, which are also the commands' defaults."""

# The paper gives the depths. The widths are inferred: see docs/paper.md.
PAPER_WIDTHS = {
    "dfnn-5a": (512, 512, 512, 512),
    "dfnn-5": (256, 128, 64, 32),
    "dfnn-6": (512, 256, 128, 64, 32),
    "dfnn-7": (784, 512, 256, 128, 64, 32),
    "dfnn-8": (1568, 784, 512, 256, 128, 64, 32),
}
PAPER_RIVALS = ("relu", "lrelu:0.01", "lrelu:0.25", "elu", "softplus", "swish", "frelu:-0.398")
PAPER_FTS = "fts:-0.2"
PAPER_RUNS = 5
FIRST_MODEL = "dfnn-5a"  # of Table 2
CONVERGENCE_MODEL, CONVERGENCE_ROWS = "dfnn-8", ("relu", PAPER_FTS)  # of Fig. 7
