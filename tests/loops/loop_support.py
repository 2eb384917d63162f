"""A fake training program whose score is a known function of its inputs. It logs its calls."""

import json
import shlex
import sys
from pathlib import Path

PYTHON = f"{shlex.quote(sys.executable)} -S -E"  # it needs no library, and starts faster so
COMMAND = f"{PYTHON} train.py {{activation}} {{seed}}"
SCRIPT = """\
import json, math, os, random, sys, time
activation, seed = sys.argv[1], int(sys.argv[2])
lr = float(sys.argv[3]) if len(sys.argv) > 3 else None
with open("calls.txt", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
noise = random.Random(seed).gauss(0, 0.05) + random.Random(f"{activation}{seed}").gauss(0, 0.005)
loss = {"good": 1.0, "bad": 3.0}.get(activation, 2.0) + noise
"""


def write_script(ending="print(json.dumps({'loss': loss}))"):
    Path("train.py").write_text(SCRIPT + ending + "\n")


def calls():
    path = Path("calls.txt")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def verdicts(result):
    return {test.activation: test.verdict for test in result.comparisons}
