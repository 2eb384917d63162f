"""Writes a study's answer from fixed templates, with one fact and under 25 words a sentence.

A *candidate* is an activation that is compared with a *baseline*, such as ReLU. A *task* is a
network with its data. A `Comparison`, called `test` here, is one candidate against one baseline on
one task. An `Overall` is one candidate's verdicts over all tasks, with an `Against` for each
baseline.
"""

from collections.abc import Mapping, Sequence

from fts_bench.report.findings import Findings, held_back_by_holm
from fts_bench.report.wording.names import about, briefly, capitalised
from fts_bench.studies.analysis.comparison import Comparison
from fts_bench.studies.analysis.overall import Against, Overall
from fts_bench.studies.study import Study
from fts_bench.util.phrases import count, listing

# How a candidate stands to the baseline whose label fills the brackets.
_RELATIONS = {
    "better": "better than {}",
    "worse": "worse than {}",
    "mixed": "mixed against {}",
    "equivalent": "equivalent to {}",
    "inconclusive": "inconclusive against {}",
}
_UNTESTED = "untested against {}"
_WHY_UNTESTED = {
    "not learned": "Neither of them learned.",
    "both perfect": "Both are perfect on every seed, so no difference could show.",
    "baseline diverged": "The baseline has no mean to compare with.",
    "diverged": "With a diverged run, it has no mean.",
    "failed": "Some runs failed.",
    "runs missing": "Over a quarter of the runs of one of them ended without a score.",
    "too few runs": "A test needs two runs of each.",
    "no runs": "One of them has no run that can be judged.",
    "too few seeds": "They have too few seeds in common.",
}


def _relation(verdict: str | None, baseline: str) -> str:
    return _RELATIONS.get(verdict or "", _UNTESTED).format(baseline)


def on_candidate(findings: Findings, candidate: Overall) -> list[str]:
    """A line for each baseline: the verdict, and what it rests on."""
    lines = []
    for against in candidate.against:
        label, baseline = findings.labels[candidate.activation], findings.labels[against.baseline]
        tests = [
            findings.test(task, candidate.activation, against.baseline)
            for task in findings.study.tasks
        ]
        if findings.several_tasks:
            answer = f"Overall, {label} is {_relation(against.verdict, baseline)}."
            sentences = [_over_tasks(findings, against, tests)]
            sentences += _where_equivalent(findings, against, tests) + _on_largest(findings, tests)
            grounds = " ".join(sentences)
        else:
            answer = f"{label} is {_relation(tests[0].verdict, baseline)}."
            grounds = _on_one_task(findings, tests[0])
        lines.append(f"{answer} {grounds}".strip())
    return lines


def on_finished_task(findings: Findings) -> list[str]:
    """A line for each comparison on the study's one task, to show while other tasks train."""
    (task,) = findings.study.tasks
    lines = []
    for test in findings.tests:
        relation = _relation(test.verdict, findings.labels[test.baseline])
        answer = f"On {task.label}, {findings.labels[test.activation]} is {relation}."
        lines.append(f"{answer} {_on_one_task(findings, test)}".strip())
    return lines


def _where_equivalent(
    findings: Findings, against: Against, tests: Sequence[Comparison]
) -> list[str]:
    """Return a sentence that names the tasks with that verdict, unless another sentence will."""
    study = findings.study
    tasks = [study.task_of(test) for test in tests if test.verdict == "equivalent"]
    if against.verdict == "equivalent" or all(task in study.largest_sizes for task in tasks):
        return []
    return [f"It is equivalent on {briefly((task.label for task in tasks), 18)}."]


def _on_largest(findings: Findings, tests: Sequence[Comparison]) -> list[str]:
    """Return a sentence for each series of sizes, since a gain may fade as the network grows."""
    sentences = []
    for test in tests:
        task = findings.study.task_of(test)
        if task in findings.study.largest_sizes:
            relation = _relation(test.verdict, findings.labels[test.baseline])
            sentences.append(f"On the largest size, {task.label}, it is {relation}.")
    return sentences


def on_groups(findings: Findings, candidates: Sequence[Overall]) -> list[str]:
    """A line for each baseline and verdict, with the candidates that have it."""
    tasks = findings.study.largest_sizes if findings.several_tasks else findings.study.tasks
    lines = []
    for index, baseline in enumerate(findings.baselines):
        if findings.several_tasks:
            overall = {each.activation: each.against[index].verdict for each in candidates}
            lines += _by_verdict(findings, overall, baseline.label, "overall, ")
        for task in tasks:
            verdicts = {
                each.activation: findings.test(task, each.activation, baseline.name).verdict
                for each in candidates
            }
            where = f"on {task.label}, the largest size, " if findings.several_tasks else ""
            lines += _by_verdict(findings, verdicts, baseline.label, where)
    return lines


def _by_verdict(
    findings: Findings, verdicts: Mapping[str, str | None], baseline: str, opening: str
) -> list[str]:
    """Return a line for each verdict. `verdicts` are by the candidate's name."""
    groups: dict[str | None, list[str]] = {verdict: [] for verdict in _RELATIONS}
    for candidate, verdict in verdicts.items():
        group = verdict if verdict in _RELATIONS else None
        groups.setdefault(group, []).append(findings.labels[candidate])
    lines = []
    for verdict, labels in groups.items():
        heading = capitalised(opening + _relation(verdict, baseline))
        if labels:
            lines.append(f"{heading}: {briefly(labels, 24 - len(heading.split()))}.")
    return lines


def _on_one_task(findings: Findings, test: Comparison) -> str:
    """Return the sentence that follows a verdict on one task: the size of the difference."""
    verdict, metric = findings.verdict(test), findings.metric(test)
    if verdict in ("better", "worse") and test.difference is not None:
        if metric.is_loss and test.baseline_mean:
            ratio = _ratio(test.difference, test.baseline_mean)
            return f"Its test loss is {ratio} times {findings.labels[test.baseline]}'s."
        way = "higher" if test.difference > 0 else "lower"
        size = metric.difference_with_unit(metric.spell(abs(test.difference)))
        return f"Its {metric.phrase()} is {size} {way}."
    if verdict == "equivalent":
        margin = f"They differ by less than {metric.difference_with_unit(f'{test.margin:.2g}')}"
        if not test.ci_90:
            return f"{margin}."
        low, high = (metric.spell(end, "+") for end in test.ci_90)
        return f"{margin} (90% interval {low} to {high})."
    if held_back_by_holm(test):
        doubt = f"Among {findings.comparisons_per_task} comparisons, that may be luck."
        return f"{interval_sentence(findings, test)} {doubt}"
    if verdict == "inconclusive":
        return interval_sentence(findings, test)
    return _WHY_UNTESTED.get(verdict, "")


def interval_sentence(findings: Findings, test: Comparison) -> str:
    """An undecided comparison's estimate, and what it has ruled out. For a loss, as a ratio."""
    if not test.ci or test.difference is None:
        return ""
    metric = findings.metric(test)
    if metric.is_loss and test.baseline_mean:
        low, high = (_ratio(end, test.baseline_mean) for end in test.ci)
        baseline = findings.labels[test.baseline]
        span = f"{low} to {high}" if test.ci[0] > -test.baseline_mean else f"up to {high}"
        ratio = _ratio(test.difference, test.baseline_mean)
        return f"Its test loss is {ratio} times {baseline}'s (95% interval {span})."
    low, high = (metric.spell(end, "+") for end in test.ci)
    estimate = metric.difference_with_unit(metric.spell(test.difference, "+"))
    return f"The difference is {estimate} (95% interval {low} to {high})."


def _ratio(difference: float, baseline: float) -> str:
    ratio = 1 + difference / baseline
    return f"{ratio:.3f}" if 0.9 < ratio < 1.1 else f"{ratio:.3g}"


def _over_tasks(findings: Findings, against: Against, tests: Sequence[Comparison]) -> str:
    """Return the sentence that follows an overall verdict: the tasks that support it."""

    def tasks(verdict: str) -> str:
        labels = [findings.study.task_of(test).label for test in tests if test.verdict == verdict]
        if len(labels) == len(tests) > 1:
            return "every task"
        if len(labels) > 1:
            return f"{len(labels)} of {len(tests)} tasks"
        return labels[0]

    if against.verdict == "equivalent":
        return "It is equivalent on every task."
    lacks_runs = [test for test in tests if test.verdict in (None, "runs missing")]
    if findings.study.table and lacks_runs and against.better and not against.worse:
        where = briefly((findings.study.task_of(test).label for test in lacks_runs), 6)
        return f"It is better on {tasks('better')}, but runs are missing to test it on {where}."
    if against.better or against.worse:
        mostly_worse = against.worse > against.better
        first, second = ("worse", "better") if mostly_worse else ("better", "worse")
        if len(tests) in (against.better, against.worse):
            return f"It is {first} on {tasks(first)}."
        if not (against.better and against.worse):
            return f"It is {first} on {tasks(first)}, and not shown to be {second} on any."
        return f"It is {first} on {tasks(first)}, and {second} on {tasks(second)}."
    if any(test.verdict == "diverged" for test in tests):
        return f"It has no result on {tasks('diverged')}, where it diverged."
    if all(test.p_value is None for test in tests):
        return "No task could be tested."
    if against.verdict == "inconclusive":
        return "No task shows a clear difference."
    return "No task shows that alone, but their combined evidence does."


def doubts(findings: Findings) -> list[str]:
    """Return warnings of tasks that contradict an overall verdict.

    These differences would be significant alone, but Holm's correction leaves them inconclusive.
    """
    study, lines = findings.study, []
    for index, baseline in enumerate(findings.baselines):
        for overall, opposite, sign in (("better", "worse", -1), ("worse", "better", 1)):
            places = []
            for candidate in findings.overall:
                if candidate.against[index].verdict != overall:
                    continue
                for task in study.tasks:
                    test = findings.test(task, candidate.activation, baseline.name)
                    gain = task.metric.merit(test.difference or 0)
                    if held_back_by_holm(test) and sign * gain > 0:
                        places.append((task, study.activation(candidate.activation)))
            label = baseline.label.replace("{", "{{").replace("}", "}}")  # it joins a template
            lines += about(study, places, f"{{who}} may be {opposite} than {label}{{where}}.")
    if lines:
        lines.append(
            f"Only the correction for {findings.comparisons_per_task} comparisons leaves that "
            "inconclusive. With one comparison, the overall verdict may be mixed."
        )
    return lines


def advice(findings: Findings) -> list[str]:
    """For each reason why comparisons have no verdict, what would give them one."""
    study, cap = findings.study, findings.study.design.max_seeds
    undecided = [test for test in findings.tests if test.verdict == "inconclusive"]

    def with_remedy(tests: Sequence[Comparison], template: str, remedy: str) -> list[str]:
        places = [(study.task_of(test), study.activation(test.activation)) for test in tests]
        sentences = about(study, list(dict.fromkeys(places)), template)
        return [" ".join([*sentences, remedy])] if sentences else []

    def needing(need: str) -> list[Comparison]:
        return [test for test in undecided if test.needs == need]

    lines = []
    if cap and not study.partial:
        lines += [_given_up(findings, test) for test in needing("seeds")]
        if lines:
            lines.append("To decide more, raise --max-seeds or widen --margin.")
    elif study.table and undecided:
        lines.append("More seeds could settle what is inconclusive. Fix their number beforehand.")
    elif needing("seeds") and not study.partial:
        lines.append("More seeds could settle what is inconclusive: add --until-decided.")
    if any(test.verdict == "runs missing" for test in findings.tests):
        lines.append(
            "Where runs are missing, train them again. Or write nan as the score of one that "
            "diverged, and remove the row of one that stopped for an unrelated reason."
        )
    lines += with_remedy(
        needing("test examples"),
        "More seeds cannot settle the verdict on {who}{where}.",
        "That needs more test examples.",
    )
    lines += with_remedy(
        needing("finer tuning"),
        "More seeds cannot settle the verdict on {who}{where}.",
        "The difference is within the error of tuning: repeat --lr with closer values."
        if study.tunings
        else "The difference is within the rounding of the scores: give them with more digits.",
    )
    if any(test.margin is None for test in undecided):
        lines.append(
            "To test for equivalence, give --margin: the largest difference that is negligible."
        )
    if any(test.verdict == "both perfect" for test in findings.tests):
        lines.append(
            "More seeds cannot tell apart activations that make no errors. Use harder data or "
            "more test examples, or compare their speed with converge."
        )
    return lines


def _given_up(findings: Findings, test: Comparison) -> str:
    """Return why --until-decided stopped adding seeds to a comparison that is still open."""
    cap = findings.study.design.max_seeds or 0
    subject = f"{findings.labels[test.activation]} against {findings.labels[test.baseline]}"
    if findings.several_tasks:
        subject += f" on {findings.study.task_of(test).label}"
    ending = f"reached the limit of {count(cap, 'seed')}."
    if test.seeds < cap:
        ending = f"stopped at {test.seeds} seeds, as {cap} would hardly decide it."
    return f"{subject} {ending} {interval_sentence(findings, test)}".strip()


def for_the_gate(study: Study, candidates: Sequence[Overall]) -> str:
    """Return each candidate's least favourable verdict, for the error message of --fail-on."""
    clauses = []
    for candidate in candidates:
        baselines = [
            study.activation(against.baseline).label
            for against in candidate.against
            if against.verdict == candidate.verdict
        ]
        label = study.activation(candidate.activation).label
        clause = f"{label} is {_relation(candidate.verdict, listing(baselines))}"
        clauses.append(f"{clause}, and {candidate.fault}" if candidate.fault else clause)
    return "; ".join(clauses)
