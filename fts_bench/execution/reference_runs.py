"""Reference runs: runs of the suite's tasks that were trained once, and ship with the package.

`benchmarks/make_reference_runs.py` writes their file, in which each line is one run as JSON.
`studies/reference.py` decides when they may stand in for runs on the user's machine.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from fts_bench.core.records import RunRecord
from fts_bench.execution.keys import portable_key
from fts_bench.execution.planning import PlannedRun

FILE = Path(__file__).with_name("reference_runs.jsonl")


@dataclass(frozen=True, kw_only=True)
class ReferenceRecord(RunRecord):
    reference = True


class ReferenceRuns:
    """The runs of one file, by their portable keys."""

    def __init__(self, path: Path) -> None:
        self._records: dict[str, RunRecord] = {}
        self.judged: list[RunRecord] = []  # those that were scored on the test set
        for line in path.read_text("utf-8").splitlines():
            entry = json.loads(line)
            record = ReferenceRecord.from_fields(entry["record"])
            self._records[entry["key"]] = record
            if not entry["pilot"]:
                self.judged.append(record)

    def find(self, planned: PlannedRun) -> RunRecord | None:
        """Return the run, if the file has it with all the measurements that it asks for."""
        if not planned.run.activation.is_formula:
            return None
        record = self._records.get(portable_key(planned.run, planned.backend))
        return record.under(planned.run.plan) if record else None


def write_reference_runs(path: Path, runs: list[tuple[PlannedRun, RunRecord]]) -> None:
    """Replace the file with these runs."""
    lines = {}  # by key, since two tasks of a smoke run can share a run
    for planned, record in runs:
        key = portable_key(planned.run, planned.backend)
        entry = {"key": key, "pilot": planned.run.plan.pilot, "record": asdict(record)}
        lines[key] = json.dumps(entry, separators=(",", ":"))
    path.write_text("".join(f"{line}\n" for line in lines.values()), "utf-8")
