"""How much of a machine a job needs, and how much it can use."""

from dataclasses import replace

from fts_bench.data.dataset import Dataset
from fts_bench.trainer import Job

_TORCH_PROCESS_BYTES = 700_000_000
# Cores that share a run pass weights to one another, which only enough arithmetic makes up for.
_WEIGHTS_PER_CORE, _LEAST_BATCH, _MOST_CORES = 40_000, 32, 4


def with_cores(job: Job, data: Dataset, offered: int) -> Job:
    """Give a run more than one core, if it is large enough to gain."""
    run = job.runs[0]
    if job.backend.engine != "cpu" or job.plan.timed or run.protocol.batch_size < _LEAST_BATCH:
        return job
    weights_per_layer = run.model.weight_count(data) // (len(run.model.hidden) + 1)
    cores = min(offered, _MOST_CORES, max(1, weights_per_layer // _WEIGHTS_PER_CORE))
    return replace(job, backend=replace(job.backend, cores=cores))


def bytes_needed(job: Job, data: Dataset) -> int:
    run = job.runs[0]
    rows = max(min(run.protocol.batch_size, len(data.train)), 128)
    floats = 3 * job.weights + 5 * rows * sum(run.model.widths(data))
    if job.backend.engine != "reference":
        return 4 * floats
    return 8 * floats + _TORCH_PROCESS_BYTES + 2 * data.train.inputs.nbytes
