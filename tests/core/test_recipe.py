"""An option of the recipe is declared once. Its key, caption and engine follow from that."""

from dataclasses import asdict, dataclass, replace

import pytest
from support import CPU, make_run

from fts_bench import InputError
from fts_bench.core.options import option
from fts_bench.core.recipe import Recipe
from fts_bench.execution.planning import Planner
from fts_bench.util.listener import Listener


@dataclass(frozen=True, kw_only=True)
class FutureRecipe(Recipe):
    """Stands for `Recipe` after someone has added a field to it."""

    cooldown: int = option(
        0,
        "N",
        "Steps over which the learning rate falls.",
        within=(0, 99),
        caption="{} cool-down steps",
        caption_only_if_set=True,
    )


def planned_runs(*recipes):
    runs = [replace(make_run(), recipe=recipe) for recipe in recipes]
    return Planner(CPU, True, Listener()).plan(runs)


def test_a_new_field_at_its_default_changes_neither_key_nor_engine():
    old, new = planned_runs(Recipe(), FutureRecipe())
    assert new.key == old.key
    assert new.backend == old.backend == CPU


def test_a_new_field_that_is_set_changes_the_key_and_takes_the_fused_engine():
    old, five, six = planned_runs(Recipe(), FutureRecipe(cooldown=5), FutureRecipe(cooldown=6))
    assert len({old.key, five.key, six.key} - {None}) == 3
    assert five.backend.engine.name == "fused"
    assert "no --cooldown" in five.backend.reason


def test_a_new_field_is_checked_and_captioned():
    default_phrases = Recipe().in_words()
    assert FutureRecipe().in_words() == default_phrases
    assert set(FutureRecipe(cooldown=5).in_words()) == {*default_phrases, "5 cool-down steps"}
    assert FutureRecipe(cooldown=5).in_words(FutureRecipe()) == ["5 cool-down steps"]
    with pytest.raises(InputError, match="--cooldown"):
        FutureRecipe(cooldown=100)


def test_releases_with_and_without_a_field_read_each_others_recipes():
    assert Recipe.from_stored(asdict(FutureRecipe(lr=0.5))) == Recipe(lr=0.5)
    assert FutureRecipe.from_stored(asdict(Recipe(lr=0.5))) == FutureRecipe(lr=0.5)


def test_another_optimizer_brings_its_defaults_and_drops_the_old_ones_options():
    recipe = Recipe(momentum=0.9, weight_decay=0.5).overridden({"optimizer": "AdamW"})
    assert recipe == Recipe(optimizer="adamw", lr=0.001, weight_decay=0.01)


def test_an_unknown_optimizer_is_refused():
    with pytest.raises(InputError, match="must be sgd or adam or adamw"):
        Recipe().overridden({"optimizer": "lion"})
