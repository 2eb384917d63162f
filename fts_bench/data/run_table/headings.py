"""Tells from its heading what a column in a table of runs holds."""

import re

# What trackers, and our own `run_rows()`, put before the name that the user logged.
_PREFIX = re.compile(r"^((params|metrics|tags|config|summary)[./]|returned_)", re.IGNORECASE)
_ROW_NUMBER = r"|unnamed: \d+|index|line"
_RUN_NAME = r"id|name|run|(run|trial|job)[ _]?(id|name)|tags\.mlflow\.runname"
# Columns that say when and where a run was made. They are neither scores nor settings.
_BOOKKEEPING = (
    rf"{_ROW_NUMBER}|{_RUN_NAME}|_.*|tags\.mlflow\..*|experiment([ _](id|name))?|notes|user|tags"
    r"|sweep|state|status|created|updated|date|timestamp|runtime|duration|seconds"
    r"|(start|end)[ _]time|source (type|name)|artifact_uri|host(name)?|gpu|device|engine|commit"
    r"|log|cached|reference|(out|output|log|save|run)_?(dir|path)|(wandb_)?run_name"
)
_LEARNING_RATE = r"(.*[./_ -])?(lr|learning[ _-]?rate)"
# Hyperparameters by their usual names. In a flat table, nothing else tells them from results.
_SETTING = (
    rf"{_LEARNING_RATE}|(.*[./])?(batch[ _-]?size|((num|max|n)_)?(epochs?|steps?|iters?|layers?)"
    r"|optimizer|weight[ _-]?decay|momentum|dropout|width|depth|hidden[ _-]?(size|dim)"
    r"|arch|architecture|(model|dataset)[._]name|task)"
)
_STEPS = (
    r"(.*[./])?_?((global|num|max|n|total|train|training)[ _])?"
    r"(step|iter|iteration|epoch|token)s?([ _](num|seen|trained))?"
)
_WEIGHTS = r"(.*[./])?((num|n|total|trainable)[ _]?)?(params|parameters|weights)"
# A heading that has one of these words names something that a run measured.
_RESULT_WORDS = (
    r"loss|acc|accuracy|err|error|score|top\d*|f1|auc|psnr|ssim|bleu|ppl|perplexity|r?mse|mae"
    r"|reward|best|final|converged|diverged|dead|grad_norm|time|sec|seconds|ms|throughput|mfu"
    r"|mem|memory"
)
# These make a setting of such a heading, as in `loss_fn` and `time_limit`.
_SETTING_WORDS = r"params|config|fn|function|type|weight|scale|limit|budget|max"


def short_name(heading: str) -> str:
    """Return the heading without a tracker's prefix: `loss` for `metrics.loss`."""
    return _PREFIX.sub("", heading)


def is_row_number(heading: str) -> bool:
    return _is(_ROW_NUMBER, heading)


def names_a_run(heading: str) -> bool:
    return _is(_RUN_NAME, heading)


def is_bookkeeping(heading: str) -> bool:
    return _is(_BOOKKEEPING, heading) or _is(_BOOKKEEPING, short_name(heading))


def is_setting(heading: str) -> bool:
    return _is(_SETTING, heading)


def is_learning_rate(heading: str) -> bool:
    return _is(_LEARNING_RATE, heading)


def counts_steps(heading: str) -> bool:
    """Whether it says how long a run trained, as `_step` and `max_iters` do."""
    return _is(_STEPS, heading)


def counts_weights(heading: str) -> bool:
    return _is(_WEIGHTS, heading)


def is_result(heading: str) -> bool:
    if heading.lower().startswith(("metrics.", "summary.", "summary/", "returned_")):
        return True
    return has_word(_RESULT_WORDS, heading) and not has_word(_SETTING_WORDS, heading)


def has_word(words: str, heading: str) -> bool:
    """Whether the heading has one of the words, which are separated by `|`."""
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", heading, re.IGNORECASE))


def _is(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(pattern, heading, re.IGNORECASE))
