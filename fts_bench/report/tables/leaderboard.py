"""Where a candidate of `suite` ranks among the known activations, as a table and as a sentence."""

from fts_bench.report.blocks import Cell, Table
from fts_bench.studies.analysis.leaderboard import Place, Standing
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, ordinal


def standing_table(study: Study, standing: Standing) -> Table:
    """Return the candidate's rank on each task, and how far its near ties could move it."""
    rows = [
        [Cell(task.label), Cell(str(place.rank)), Cell(rank_range(place))]
        for task, place in standing.places.items()
    ]
    label = study.activation(standing.activation).label
    return Table(
        f"Rank of {label} among {standing.among} activations, where 1 is the best",
        ["Task", "Rank", "Allowing for near ties"],
        rows,
        notes=["Ranks are no verdicts: most of the other activations have 3 published seeds."],
    )


def rank_range(place: Place) -> str:
    """Return the ranks that near ties leave open, as "2 to 5", or "2" if there are none."""
    if place.best_rank == place.worst_rank:
        return str(place.rank)
    return f"{place.best_rank} to {place.worst_rank}"


def standing_sentence(study: Study, standing: Standing) -> str:
    label, tasks = study.activation(standing.activation).label, list(standing.places)
    where = f"On {tasks[0].label}"
    if len(tasks) > 1:
        where = f"By mean rank on {count(len(tasks), 'task')}"
    sentence = f"{where}, {label} comes {ordinal(standing.rank)} of {standing.among} activations."
    if standing.best_rank == standing.worst_rank:
        return sentence
    best, worst = ordinal(standing.best_rank), ordinal(standing.worst_rank)
    return f"{sentence} Near ties could put it anywhere from {best} to {worst}."
