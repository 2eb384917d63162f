"""Describes how a study was run: briefly for a caption, and fully for a methods paragraph.

A *task* is a network with its data, and its *recipe* is its training settings, such as the
optimizer and the number of epochs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from fts_bench.core.activation import Activation
from fts_bench.core.dataset import DEFAULT_CONTEXT
from fts_bench.core.recipe import Recipe
from fts_bench.data.named import title_of
from fts_bench.report.findings import Findings
from fts_bench.report.wording import external, table
from fts_bench.report.wording.formulas import formula_of, parameters_of
from fts_bench.studies.study import Study
from fts_bench.studies.task import StudyTask
from fts_bench.util.phrases import count, listing


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def _grouped(study: Study, words: Callable[[StudyTask], str]) -> dict[str, list[StudyTask]]:
    """The tasks that each text describes."""
    groups: dict[str, list[StudyTask]] = {}
    for task in study.tasks:
        groups.setdefault(words(task), []).append(task)
    return groups


def data_title(study: Study) -> str:
    """Return the names of the study's data sets, as a phrase."""
    return listing(_distinct(title_of(task.data) or task.label for task in study.tasks))


def title_prefix(study: Study) -> str:
    """Return "Smoke run: " or "Partial result: " if they apply. Any table may be copied alone."""
    prefix = "Smoke run: " if study.smoke else ""
    return f"{prefix}Partial result: " if study.partial else prefix


def caption(study: Study) -> list[str]:
    """Return the caption's lines: each recipe, then seeds and device, then how data was read."""
    if study.table:
        return [table.caption(study, study.table)]
    if study.tasks[0].is_external:
        task = study.tasks[0]
        parts = [external.source(task), _learning_rate(study, task), _seeds(study)]
        return [" · ".join(filter(None, parts))]
    lines = []
    by_training = _grouped(study, lambda task: f"{task.data.name} {_training(study, task)}")
    for tasks in by_training.values():
        networks = ", ".join(_network(study, task) for task in tasks)
        lines.append(f"{title_of(tasks[0].data)} · {networks} · {_training(study, tasks[0])}")
    devices = ", ".join(_distinct(f"{run.device} ({run.precision})" for run in study.records))
    seeds_and_devices = " · ".join(filter(None, [_seeds(study), devices]))
    if len(lines) == 1:
        lines[0] += f" · {seeds_and_devices}"
    else:
        lines.append(seeds_and_devices)
    return lines + _distinct(task.data.reading for task in study.tasks) + _reference_runs(study)


def _reference_runs(study: Study) -> list[str]:
    """Return a line for each set of activations whose runs came with the package."""
    tasks_by_runs: dict[tuple[str, str], list[StudyTask]] = {}  # by activation, and which seeds
    for task, activation, runs in study.cells():
        if seeds := [run.seed for run in runs if run.reference]:
            which = "" if len(seeds) == len(runs) else f", for {_seed_range(seeds)}"
            tasks_by_runs.setdefault((activation.label, which), []).append(task)

    labels_by_scope: dict[str, list[str]] = {}
    for (label, which), tasks in tasks_by_runs.items():
        where = "" if tasks == study.tasks else f" on {listing([task.label for task in tasks])}"
        labels_by_scope.setdefault(where + which, []).append(label)
    return [
        f"Published runs, not trained here: {listing(labels)}{scope}"
        for scope, labels in labels_by_scope.items()
    ]


def _seed_range(seeds: list[int]) -> str:
    return f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"


def _network(study: Study, task: StudyTask) -> str:
    if study.has_gated_activations:  # then each activation's number of weights is given instead
        return task.model.label
    return f"{task.model.label} ({task.model.layout(task.objective)})"


def _training(study: Study, task: StudyTask) -> str:
    """Return the budget and the optimizer, and any settings that are not the default."""
    default = Recipe() if task.model.user_supplied else task.model.default_recipe(task.objective)
    optimizer = task.recipe.optimizer_name
    if note := task.recipe.optimizer_spec.caption_note:
        optimizer += f" ({note})"
    training = f"{task.budget} of {optimizer} at {_learning_rate(study, task)}"
    parts = [training, *task.recipe.in_words(default)]
    if task.context not in (None, DEFAULT_CONTEXT):
        parts.append(f"context {task.context}")
    if held_out := task.data.validation:
        parts.append(f"{count(len(held_out), 'example')} held out")
    return ", ".join(parts)


def _learning_rate(study: Study, task: StudyTask) -> str:
    """Return how the learning rate was set. Empty if the user's training sets its own."""
    if not task.has_learning_rate:
        return ""
    several = len(study.activations) > 1
    if not task.tuning_objective:
        shared = "a shared" if several else "a"
        return f"{shared} learning rate of {study.design.recipe(task).lr:g}"
    if not several and (lr := study.learning_rate(task, study.activations[0])):
        return f"a tuned learning rate of {lr:g}"
    return "tuned learning rates"


def _seeds(study: Study) -> str:
    seeds, counts = study.seeds, {len(runs) for _, _, runs in study.cells() if runs}
    if study.design.max_seeds and len(counts) > 1:
        return f"{min(counts)} to {max(counts)} seeds (from {seeds[0]}), added until decided"
    if len(seeds) > 1 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"{len(seeds)} seeds ({seeds[0]} to {seeds[-1]})"
    return f"{count(len(seeds), 'seed')} ({', '.join(map(str, seeds))})"


def methods(study: Study, analysis: Iterable[str] = ()) -> str:
    """Return the methods paragraph. `analysis` has the command's sentences on its statistics."""
    task = study.tasks[0]
    if study.table:
        sentences = [*table.methods(study, study.table), *analysis]
    elif task.is_external:
        has_our_modules = external.model_of(task).takes_activation_module
        sentences = [
            _activations(study) if has_our_modules else external.given_as_text(study),
            *_gating(study),
            *external.training(study, _learning_rate(study, task)),
            *_tuning(study),
            f"We ran {_seeds(study)}.",
            *analysis,
        ]
    else:
        sentences = [
            _activations(study),
            *_gating(study),
            *_recipes(study),
            *_distinct(task.recipe.optimizer_spec.methods_note for task in study.tasks),
            *_weights(study),
            *_tuning(study),
            f"We ran {_seeds(study)}.",
            "A seed fixes the initial weights, the order of batches and any dropout masks, for "
            "every activation alike.",
            *analysis,
            *(f"{line}." for line in _reference_runs(study)),
            _machines(study),
        ]
    return " ".join(filter(None, sentences))


def _activations(study: Study) -> str:
    """Return each activation's formula. The settings of a sweep share one, which is given once."""
    by_formula: dict[str, list[Activation]] = {}
    for activation in study.activations:
        as_code = f"defined in PyTorch as {activation.source or activation.family}"
        formula = formula_of(activation) if activation.is_formula else as_code
        by_formula.setdefault(formula, []).append(activation)
    described = []
    for formula, alike in by_formula.items():
        names = listing([activation.label for activation in alike])
        # A label leaves out a usual value, as Swish's leaves out β = 1.
        parameters = _distinct(
            parameters_of(activation)
            for activation in alike
            if activation.name == activation.family
        )
        values = f" with {listing(parameters)}" if parameters else ""
        described.append(f"{names}: {formula}{values}")
    return f"We trained these activation functions of x. {'; '.join(described)}."


def _gating(study: Study) -> list[str]:
    if not study.has_gated_activations:
        return []
    if study.tasks[0].is_external:
        return [external.GATING]
    return [
        "A plain activation f had the feed-forward block f(xW)U, and gated(f) had (f(xW) * xV)U at "
        "about two thirds of the width, which matches the number of weights within 2%.",
        "The embeddings and attention started from the same weights in both.",
    ]


def _weights(study: Study) -> list[str]:
    """Return a sentence for each task with each activation's number of weights."""
    if not study.has_gated_activations:
        return []
    sentences = []
    for task in study.tasks:
        labels: dict[int, list[str]] = {}
        for activation in study.activations:
            if weights := study.weights(task, activation):
                labels.setdefault(weights, []).append(activation.label)
        counts = [f"{weights:,} weights with {listing(names)}" for weights, names in labels.items()]
        if counts:
            sentences.append(f"{task.label} had {', and '.join(counts)}.")
    return sentences


def _recipes(study: Study) -> list[str]:
    sentences = []
    for recipe, tasks in _grouped(study, lambda task: _recipe(study, task)).items():
        networks = listing([_network(study, task) for task in tasks])
        sentences.append(f"{networks} {'was' if len(tasks) == 1 else 'were'} trained {recipe}")
    return sentences


def _recipe(study: Study, task: StudyTask) -> str:
    data, budget = task.data, task.budget
    splits = {"training": data.train, "held-out": data.validation, "test": data.test}
    sizes = listing([f"{len(split):,} {role}" for role, split in splits.items() if split])
    unit = f"windows of {data.features} characters" if task.objective.name == "text" else "examples"
    if task.objective.own_data:
        unit += f"; fingerprint {data.fingerprint}"
    length = str(budget) if budget.in_steps else f"{budget} ({count(budget.steps, 'step')})"
    optimizer = f"{task.recipe.optimizer_name} at {_learning_rate(study, task)}"
    measure = f"test {task.metric.name}"
    if data.task == "regress":
        measure = "test mean squared error on standardised targets"
    return (
        f"on {title_of(data)} ({sizes} {unit}) for {length}, using {optimizer}. "
        f"The other settings were: {', '.join(task.recipe.in_words())}. "
        f"The measure was the {measure} after the last step."
    )


def _tuning(study: Study) -> list[str]:
    if not study.tunings:
        return []
    seeds = sorted({tuning.seeds for tuning in study.tunings.values()})
    criterion, curve = "its loss on held-out training examples", "log loss"
    if study.tasks[0].is_external:
        criterion, curve = external.tuning_criterion(study), "score"
    choice = (
        "We tried doublings of the rate until the best was not at an end, and took the best point "
        f"of a parabola through its {curve} and that of its two neighbours."
    )
    if any(tuning.is_fine for tuning in study.tunings.values()):
        choice += " For the baselines, the parabola was also fitted to a half step on each side."
    if tried := study.design.learning_rates:
        choice = f"We took the best of {listing([f'{lr:g}' for lr in sorted(tried)])}."
    sentences = [
        f"Each activation's learning rate was tuned by {criterion}, "
        f"with {' or '.join(map(str, seeds))} separate {'seed' if seeds == [1] else 'seeds'}.",
        choice,
    ]
    return sentences + tuned_rates(study)


def tuned_rates(study: Study) -> list[str]:
    """Return a sentence with the tuned learning rates, for each task that has them."""
    sentences = []
    for task in study.tasks:
        labels: dict[float, list[str]] = {}
        for activation in study.activations:
            if task.tuning_objective and (lr := study.learning_rate(task, activation)):
                labels.setdefault(lr, []).append(activation.label)
        if labels:
            rates = ", ".join(f"{lr:g} for {listing(names)}" for lr, names in labels.items())
            sentences.append(f"Tuned learning rates on {task.label}: {rates}.")
    return sentences


def statistical_test(findings: Findings) -> list[str]:
    """How the verdicts were reached, for the methods paragraph."""
    study = findings.study
    if not findings.has_verdicts:
        return []
    test = "a two-sided paired t test over seeds"
    if study.table:
        test = table.tests_used(findings.tests)
    elif cap := study.design.max_seeds:
        test = f"an anytime-valid paired t test, looking after each seed up to {cap}"
    baselines = listing([baseline.label for baseline in findings.baselines])
    sentences = [
        f"Each activation was compared with {baselines} by {test}, at the 5% level after Holm's "
        "correction for the comparisons on that task.",
    ]
    if margin := margins(findings):
        sentences.append(
            f"Equivalence required the 90% interval to lie within the margin, which was {margin}."
        )
    if any(task.objective.own_data for task in study.tasks):
        sentences.append("Tests and intervals also allowed for the sampling of test examples.")
    if study.tunings:
        sentences.append(
            "Intervals were widened by what each side may have lost to an imperfect learning "
            "rate, as estimated from its tuning runs."
        )
    if findings.several_tasks:
        sentences.append(
            "Overall verdicts combined the tasks' one-sided p-values, giving half of the error "
            "rate to Fisher's method with Brown's correction and half to Bonferroni's."
        )
    return sentences


def margins(findings: Findings, verdict: str | None = None) -> str:
    """Return the margins of equivalence as a phrase. `verdict` selects the comparisons."""
    by_unit: dict[str, list[float]] = {}
    for test in findings.tests:
        if test.margin is not None and verdict in (None, test.verdict):
            by_unit.setdefault(findings.metric(test).gap_unit, []).append(test.margin)
    ranges = []
    for unit, values in by_unit.items():
        ends = _distinct(f"{end:.2g}" for end in (min(values), max(values)))
        ranges.append(f"{' to '.join(ends)} {unit}".strip())
    return " or ".join(ranges)


def _machines(study: Study) -> str:
    """Say what the runs were trained on and with. Stored runs may come from several machines."""
    devices, numbers_by_library = [], defaultdict(list)
    for run in study.records:
        versions, device = dict(run.versions), run.device
        processor = versions.pop("processor", None)
        if device == "cpu":
            device = f"a CPU ({processor})" if processor else "a CPU"
        devices.append(f"{device} in {run.precision}")
        for library, number in versions.items():
            numbers_by_library[library].append(number)

    engines = _distinct(run.engine for run in study.records)
    noun = "engine" if len(engines) == 1 else "engines"
    text = (
        f"Training ran on {listing(_distinct(devices))}, on fts-bench's {listing(engines)} {noun}."
    )
    libraries = []
    for library, numbers in numbers_by_library.items():
        libraries.append(f"{library} {' or '.join(_distinct(numbers))}")
    if libraries:
        text += f" The runs were trained with {listing(libraries)}."
    return text
