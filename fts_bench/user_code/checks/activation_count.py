"""Checks that a user's network really uses the activation under test, and reports what changed.

If many hidden activations stayed the same in every run, all activations would score alike. A
*ready-made* network has activations of its own, which are swapped for the one under test. Any other
calls the *factory* that its builder is given. A `Survey` lists the nonlinearities in one forward
pass.
"""

import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from torch import Tensor, nn

from fts_bench.core.run import RunSpec
from fts_bench.user_code.analysis.roles import Role, Survey, label_of, survey
from fts_bench.user_code.isolation import on_cpu
from fts_bench.user_code.networks.inputs import as_inputs, sample_batch
from fts_bench.user_code.networks.network import Network
from fts_bench.user_code.networks.ready_made import IMAGENET_CLASSES, ReadyMade, logits_of
from fts_bench.util.errors import InputError
from fts_bench.util.phrases import abridged, count, listing

_MOST_UNTESTED = 1 / 5  # of the hidden activations. More would make all activations score alike
_MOST_NAMED = 6


def surveys_of(network: Network, run: RunSpec) -> list[Survey]:
    """Return a survey of a forward pass in training mode, and one in evaluation mode."""
    body = network.body
    users_module = body.network if isinstance(body, ReadyMade) else body

    def forward(x: Tensor) -> Tensor:
        return logits_of(body(x))

    surveys = []
    for training in (True, False):
        network.train(training)
        x = as_inputs(sample_batch(run, rows=2), run.data.shape)
        surveys.append(survey(users_module, forward, x, network.activations))
    network.train()
    return surveys


def require_tested_activations(run: RunSpec, network: Network, surveys: list[Survey]) -> None:
    """Refuse a network in which too many hidden activations are not the one under test."""
    name, is_ready_made = run.model.name, isinstance(network.body, ReadyMade)
    worst = _worst(surveys)
    if not is_ready_made and not network.activations:
        raise InputError(
            f"{name} never calls its activation factory, so every activation would score the "
            "same. Call that argument for each activation layer."
        )
    if not any(one_pass.tested for one_pass in surveys):
        if not is_ready_made:
            raise InputError(
                f"{name} makes an activation that is never used, so every activation would score "
                "the same. Pass the hidden values through it in forward, and keep its result."
            )
        if not worst.hidden:
            kept = f" It has only {listing(_kept(worst))}." if worst.others else ""
            raise InputError(
                f"{name} takes no activation factory, and has no activation between its layers of "
                f"weights.{kept} Give it an argument `activation`, and call that for each layer "
                "to test."
            )
    if _untested_share(worst) > _MOST_UNTESTED:
        remedy = (
            "To have them swapped, put each in an nn.Module of its own. Or give the builder an "
            "argument `activation`, and call that for each."
            if is_ready_made
            else "Make these with the activation factory too. Or remove that argument from the "
            "builder, and all its hidden activations are swapped for you."
        )
        raise InputError(f"{_untested(name, worst)} That is over the limit of a fifth. {remedy}")


def describe_changes(run: RunSpec) -> tuple[str, ...]:
    """Notes on what was swapped in the user's network, and on what stays as it is.

    A network that fails here gets none, and is refused with the cause when its runs are planned.
    """
    with on_cpu(run), warnings.catch_warnings(action="ignore"), suppress(Exception, SystemExit):
        network = Network(run)
        return tuple(_notes(run.model.name, network.body, _worst(surveys_of(network, run))))
    return ()


def _notes(name: str, body: nn.Module, worst: Survey) -> Iterable[str]:
    kept = _kept(worst)
    if isinstance(body, ReadyMade):
        by_name = Counter(str(layer.name) for layer in body.swapped)
        originals = abridged(
            [f"{number} {original}" for original, number in by_name.most_common()], _MOST_NAMED
        )
        swapped = f"Swapped {count(by_name.total(), Role.HIDDEN.noun)} of {name}: {originals}."
        yield f"{swapped} Kept {listing(kept)}." if kept else swapped
        if body.repeats_grey:
            yield f"{name} takes three channels, so it gets the grey image in each."
        if body.used_outputs:
            used = body.used_outputs
            yield f"{name} gives {IMAGENET_CLASSES:,} outputs, and the first {used:,} are used."
        if idle := [f"layer '{path}'" for path in body.idle]:
            yield (
                f"Not swapped in {name}, because no trial pass called it: "
                f"{abridged(idle, _MOST_NAMED)}."
            )
    elif kept:
        yield f"Besides the activation under test, {name} has {listing(kept)}."
    if worst.hidden:
        yield _untested(name, worst)


def _worst(surveys: list[Survey]) -> Survey:
    """The pass with the largest share of untested activations, or else with the most to report."""
    return max(surveys, key=lambda one_pass: (_untested_share(one_pass), len(one_pass.others)))


def _untested_share(survey: Survey) -> float:
    return len(survey.hidden) / max(len(survey.hidden) + len(survey.tested), 1)


def _untested(name: str, survey: Survey) -> str:
    untested = len(survey.hidden)
    total = count(untested + len(survey.tested), Role.HIDDEN.noun)
    labels = abridged(list(dict.fromkeys(map(label_of, survey.hidden))), _MOST_NAMED)
    stay = "stays" if untested == 1 else "stay"
    return f"In {name}, {untested} of {total} {stay} the same whichever is tested: {labels}."


def _kept(survey: Survey) -> list[str]:
    """Return phrases such as "2 gates" for the nonlinearities that are not hidden activations."""
    roles = Counter(role for role in survey.others.values() if role is not Role.HIDDEN)
    return [f"{count(number, role.noun)} {role.place}".strip() for role, number in roles.items()]
