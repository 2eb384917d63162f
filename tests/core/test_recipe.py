"""An option is declared once. Its key, caption and engine follow from that."""

from dataclasses import dataclass, replace

import pytest
from support import CPU, make_run

from fts_bench import InputError
from fts_bench.core.options import option
from fts_bench.core.recipe import Recipe
from fts_bench.execution.planning import Planner
from fts_bench.util.listener import Listener


@dataclass(frozen=True, kw_only=True)
class Cooled(Recipe):
    cooldown: int = option(
        0,
        "N",
        "Steps of falling rate.",
        within=(0, 99),
        caption="{} cool-down steps",
        caption_only_if_set=True,
    )


@dataclass(frozen=True, kw_only=True)
class Heavy(Recipe):
    momentum: float = 0.9


def plans(*recipes):
    return Planner(CPU, True, Listener()).plan([replace(make_run(), recipe=r) for r in recipes])


def test_a_new_field_keeps_old_keys_and_the_fast_engine_only_at_its_default():
    old, unset, *others = plans(Recipe(), Cooled(), Cooled(cooldown=5), Cooled(cooldown=6))
    assert unset.key == old.key and unset.backend == old.backend == CPU
    assert len({each.key for each in (old, *others)} - {None}) == 3
    assert [each.backend.engine.name for each in others] == ["fused"] * 2
    assert "no --cooldown" in others[0].backend.reason


def test_a_new_field_is_checked_and_captioned():
    usual = Recipe().in_words()
    assert Cooled().in_words() == usual
    assert Cooled(cooldown=5).in_words() == [*usual, "5 cool-down steps"]
    assert Cooled(cooldown=5).in_words(Recipe()) == ["5 cool-down steps"]
    with pytest.raises(InputError, match="--cooldown"):
        Cooled(cooldown=100)


def test_another_default_for_an_old_field_is_still_a_departure():
    by_default, given = plans(Heavy(), Recipe(momentum=0.9))
    assert by_default.key == given.key != plans(Recipe())[0].key
    assert "momentum 0.9" in Heavy().in_words()
    assert plans(Heavy(momentum=0))[0].key == plans(Recipe())[0].key
