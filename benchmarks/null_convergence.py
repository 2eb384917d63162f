"""Does `converge` find a speed-up where there is none?

`relu(-x)` is ReLU's equal: the initial weights are symmetric about 0, so flipping their signs turns
one network into the other. A fair headline shows a speed-up in half of the studies.
"""

import argparse

import numpy as np

import fts_bench
from fts_bench.data.load import load_dataset

SEEDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=120)
    parser.add_argument("--model", default="32-16")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    sample = load_dataset("mnist-5k")
    # Half of the training part: cheaper, and no longer the sample, which gets no speed-up.
    train, test = sample.train[::2], sample.test
    data = (train.inputs, train.labels), (test.inputs, test.labels)
    headlines = []
    for study in range(args.studies):
        result = fts_bench.converge(
            "mirror=relu(-x)",
            args.model,
            dataset=data,
            epochs=args.epochs,
            seed=study * SEEDS,
            seeds=SEEDS,
            device="cpu",
            no_cache=True,
            quiet=True,
        )
        headlines += [
            arrival for arrival in result.arrivals if arrival.headline and arrival.speedup
        ]
    speedups = np.array([arrival.speedup for arrival in headlines])
    claimed = sum(not arrival.ci[0] <= 1 <= arrival.ci[1] for arrival in headlines)
    print(f"{len(headlines)} of {args.studies} studies have a headline speed-up.")
    print(f"{(speedups > 1).sum()} are above 1, and {(speedups < 1).sum()} below.")
    print(f"Their geometric mean is {np.exp(np.log(speedups).mean()):.3f}.")
    print(f"{claimed} of their 95% intervals exclude 1.")


if __name__ == "__main__":
    main()
