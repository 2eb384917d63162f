"""The language-model task, on texts whose entropy is known."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TESTS, numbers
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.core.metric import LOSS
from fts_bench.data.prepare import with_validation
from fts_bench.data.text import read_own_text, read_text
from fts_bench.models.registry import find_networks
from fts_bench.studies.task import StudyTask
from fts_bench.tasks.text import Text

ONCE = {"activation": "relu", "jobs": 1, "device": "cpu", "engine": "reference", "quiet": True}


def write_file(text, name="book.txt"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def random_walk_text(length=20_000):
    """Return a text whose entropy is log 2: a coin toss picks each letter out of two."""
    places = np.random.RandomState(0).randint(1, 3, length).cumsum() % 8
    return "".join(np.array(list("abcdéφ語🙂"))[places])


def bigram(activation, vocab_size):
    layers = nn.Embedding(vocab_size, 16), activation(16), nn.Linear(16, vocab_size)
    return nn.Sequential(*layers)


def test_a_users_network_is_known_as_a_language_model_and_reaches_the_entropy():
    result = fts_bench.train(
        model=bigram, dataset=write_file(random_walk_text()), steps=300, lr=0.03, **ONCE
    )
    (run,), about = result.runs, result.to_json()
    assert run.test_loss == pytest.approx(math.log(2), abs=0.01)
    assert run.history[-1].train_loss == pytest.approx(math.log(2), abs=0.01)
    assert (run.test_accuracy, run.history[-1].train_accuracy) == pytest.approx((50, 50), abs=3)
    assert (about["task"], about["metric"]) == ("text", "loss")
    assert about["trivial_loss"] == pytest.approx(math.log(8), abs=0.01)
    # 18,000 characters over 12 × 64, and no batch is short.
    assert run.steps_per_epoch == 24 and run.checkpoints[-1].examples == 300 * 12


def test_a_text_that_would_be_memorised_is_pointed_out():
    def notes(length, **given):
        task = Text(read_text(Path(write_file(random_walk_text(length))), "book"), own_data=True)
        return StudyTask(find_networks("gpt")[0], task, LOSS, given).notes

    assert "about 84 times" in notes(20_000)[0]
    assert not notes(20_000, steps=200) and not notes(100_000)


def test_no_training_window_overlaps_held_out_text():
    counting = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    data = with_validation(read_text(Path(write_file(counting)), "book"), 5)
    task, parts = Text(data), [torch.tensor(data.train.inputs), torch.tensor(data.train.labels)]
    starts = np.concatenate([task.order(0, epoch, 12) for epoch in range(400)])
    inputs, targets = task.batch(*parts, torch.tensor(starts))
    assert torch.equal(inputs, torch.tensor(starts)[:, None] + torch.arange(64))
    assert torch.equal(targets, inputs + 1) and len(set(starts % 64)) == 64
    assert targets.max() <= data.validation.inputs.min() and data.validation.labels.max() < 2700
    assert data.test.inputs.ravel().tolist() == list(range(2700, 2956))
    assert task.trivial(LOSS).level == pytest.approx(math.log(256))


def test_line_ends_and_a_byte_order_mark_do_not_change_the_fingerprint():
    text = "one line\nand another\n" * 40
    ours, theirs = (
        read_text(Path(write_file(each)), "book")
        for each in (text, "\ufeff" + text.replace("\n", "\r\n"))
    )
    assert ours.fingerprint == theirs.fingerprint


def test_a_runs_result_does_not_depend_on_what_is_measured_during_it():
    options = {
        "model": bigram,
        "dataset": write_file(random_walk_text()),
        "epochs": 2,
        "no_cache": True,
    } | ONCE
    ends = [
        numbers(command(seeds=1, seed=seed, **options).runs[0])[0][-1]
        for command, seed in ((fts_bench.compare, 0), (fts_bench.converge, 0), (fts_bench.train, 1))
    ]
    assert ends[0] == ends[1] != ends[2]


class Peeks(nn.Module):
    def __init__(self, classes, causal=False):
        super().__init__()
        self.tokens, self.last = nn.Embedding(classes, 8), nn.Linear(8, classes)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        nn.init.zeros_(self.layer.self_attn.out_proj.weight)
        self.mask = nn.Transformer.generate_square_subsequent_mask(64) if causal else None

    def forward(self, ids):
        return self.last(self.layer(self.tokens(ids), self.mask))


class PeeksInBlocks(nn.Module):
    def __init__(self, activation, classes):
        super().__init__()
        self.tokens, self.last = nn.Embedding(classes, 4), nn.Linear(4, classes)
        self.mix = nn.Sequential(nn.Linear(32, 32), activation())

    def forward(self, ids):
        return self.last(self.mix(self.tokens(ids).view(-1, 8, 32)).view(-1, 64, 4))


def test_a_leak_inside_blocks_of_positions_is_found():
    with pytest.raises(InputError, match="later characters"):
        fts_bench.train(model=PeeksInBlocks, epochs=1, **ONCE)


def test_copies_of_training_text_are_left_out_of_the_test_set():
    text, path = "".join(np.random.RandomState(0).choice(list("abcdef"), 6401)), Path("own.txt")
    first_tested = text[4 * 64 : 5 * 64]
    path.write_text(text[:-65] + first_tested + ".", "utf-8")
    own = read_own_text(path, "own")
    assert len(own.test) == 9 and "1 test window " in own.notes[0]
    path.write_text(text[: 4 * 64] + "é" * 64 + text[5 * 64 :], "utf-8")
    assert "10% of the test characters" in read_own_text(path, "own").notes[0]
    path.write_text(text[:100] * 70)
    with pytest.raises(InputError, match="only repeat other parts"):
        read_own_text(path, "own")


@pytest.mark.parametrize("length", [650, 3000, 9999, 200_000])
def test_a_users_text_is_tested_and_validated_on_blocks_from_all_through_it(length):
    path = Path(write_file("".join(map(chr, range(0x10000, 0x10000 + length)))))  # ids are places
    data = read_own_text(path, "own")
    data = with_validation(data, len(data.test))
    parts = data.train, data.validation, data.test
    targets = np.sort(np.concatenate([part.labels.ravel() for part in parts]))
    assert np.array_equal(targets, 1 + np.arange((length - 1) // 64 * 64))
    assert all(np.array_equal(part.labels, part.inputs + 1) for part in parts)
    assert len(data.test) == round((length - 1) // 64 / 10)
    for part in parts[1:]:
        blocks = len(set(part.groups))
        gaps = np.diff([0, *part.inputs[:, 0], length])
        assert blocks == min(len(part), 100) and gaps.max() < 1.3 * length / blocks


def test_a_sorted_list_of_words_is_learned_as_a_shuffled_one_is():
    random = np.random.RandomState(0)
    syllables = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
    words = ["".join(random.choice(syllables, 3)).title() for _ in range(1500)]
    options = {"model": bigram, "steps": 150, "lr": 0.03} | ONCE
    shuffled, in_order = (
        fts_bench.train(dataset=write_file("\n".join(each)), **options).runs[0].test_loss
        for each in (words, sorted(words))
    )
    assert in_order == pytest.approx(shuffled, rel=0.05)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_a_text_is_the_same_in_each_encoding(encoding):
    text = "".join(np.random.RandomState(0).choice(list("ab é’€\n"), 2000))
    saved = ("\ufeff" + text if encoding == "utf-16-be" else text).replace("\n", "\r\n")
    plain = read_own_text(Path(write_file(text)), "own")
    assert read_own_text(Path(write_file(saved.encode(encoding))), "own").fingerprint == (
        plain.fingerprint
    )


def test_a_network_that_sees_the_next_character_is_refused():
    with pytest.raises(InputError, match="later characters"):
        fts_bench.train(model=Peeks, epochs=1, **ONCE)
    result = fts_bench.train(model=lambda classes: Peeks(classes, True), epochs=1, **ONCE)
    assert result.runs[0].dataset == "text-sample"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("short", {}, "5 characters, and at least 650"),
        ("a" * 1000, {}, "only repeats one"),
        (bytes(range(256)) * 4, {}, "not text in UTF-8"),
        (b"ab\0" * 400, {}, "not text in UTF-8"),
        (random_walk_text(1000), {"augment": True}, "--augment crops and flips images"),
        (random_walk_text(1000), {"dropout": 0.1}, "--dropout cannot reach gpt"),
        (random_walk_text(1000), {"model": ["gpt", "dfnn-5"]}, "DFNN-5 is not a language model"),
        (random_walk_text(1000), {"model": "dfnn-5"}, "--task text"),
        (random_walk_text(1000), {"dataset": "mnist-5k"}, "GPT is a language model"),
        (random_walk_text(1000), {"dataset": TESTS}, "is a folder"),
    ],
    ids=range(10),
)
def test_what_cannot_be_learned_is_refused(text, options, message):
    with pytest.raises(InputError, match=message):
        fts_bench.train(**{"model": "gpt", "dataset": write_file(text)} | options | ONCE)
