import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(
        directory=".", versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    code = "import fts_bench; print(fts_bench.__file__, fts_bench.compare('fts', '8', epochs=1))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONUTF8": "1"}
    out = subprocess.check_output([sys.executable, "-c", code], env=environment, encoding="utf-8")
    assert out.startswith(str(tmp_path / "site")) and "FTS (T = -0.20)" in out
    assert Path("site/fts_bench/execution/reference_runs.jsonl").stat().st_size
    assert "LeCun" in Path("site/fts_bench/data/mnist-5k.txt").read_text()
