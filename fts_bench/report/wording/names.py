"""Lists of activations and tasks, kept short enough for a sentence."""

from collections.abc import Iterable, Sequence

from fts_bench.core.activation import Activation
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import abridged, by_places

Place = tuple[StudyTask, Activation]  # an activation on a task
_MOST_SENTENCES = 3


def briefly(labels: Iterable[str], words: int) -> str:
    """Return as many distinct labels as fit in about so many words, and a count of the rest."""
    labels = list(dict.fromkeys(labels))
    for shown in range(len(labels), 1, -1):
        text = abridged(labels, shown)
        if len(text.split()) <= words:
            return text
    return abridged(labels, 1)


def about(
    study: Study, places: Sequence[Place], template: str, negative: bool = False
) -> list[str]:
    """Fill in the template once for each group of activations that have the same tasks.

    An example is "{who} diverged{where}.". The template should have at most ten other words, so
    that a sentence stays under 25. A `negative` template says "on any task" for all of them.
    """
    on_all = " on any task" if negative else " on every task"
    labels = [activation.label for _, activation in places]
    if len(study.tasks) == 1:
        return [template.format(who=briefly(labels, 14), where="")] if places else []
    groups = by_places((activation.label, task.label) for task, activation in places)
    if len(groups) > _MOST_SENTENCES:
        return [template.format(who=briefly(labels, 11), where=" on some tasks")]
    sentences = []
    for names in groups.values():
        tasks = [task.label for task, activation in places if activation.label == names[0]]
        everywhere = len(set(tasks)) == len(study.tasks)
        where = on_all if everywhere else f" on {briefly(tasks, 5)}"
        sentences.append(template.format(who=briefly(names, 8), where=where))
    return sentences


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
