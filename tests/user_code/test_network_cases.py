"""Small networks that once got wrong numbers, each through the Python API with its defaults."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import TESTS
from torch import nn

import fts_bench
from fts_bench import InputError
from fts_bench.core.example_scores import unpack_scores

CASES = TESTS / "cases/networks"
ALONE = {"jobs": 1, "quiet": True}
DIGITS = ALONE | {"dataset": "mnist-5k", "steps": 12}
# No straight line separates its two classes.
PLAIN = ALONE | {"dataset": CASES / "plain.csv", "optimizer": "adam", "lr": 0.01, "steps": 150}
FLAGS = ALONE | {"dataset": CASES / "flags.csv", "steps": 200}


def trained(activation, model, **options):
    model = f"{CASES}/{model}" if ":" in model else model
    return fts_bench.train(activation, model, **options).runs[0]


@pytest.mark.parametrize(
    ("model", "activation"),
    [
        ("maxnorm.py:Pruned", "relu"),
        ("maxnorm.py:Net", "relu"),
        ("masking.py:Net", "relu"),
        ("lenet.py:Net", "relu"),
        ("residual.py:Net", "relu"),
        ("inplace_act.py:net", f"{CASES}/inplace_act.py:Swish"),
        ("inplace_act.py:net", "nn.ReLU(inplace=True)"),
    ],
    ids=lambda text: text.rpartition("/")[2],
)
def test_the_default_engine_gives_plain_pytorchs_result(model, activation):
    fast, plain = (
        trained(activation, model, engine=engine, **DIGITS) for engine in ("auto", "reference")
    )
    assert fast.engine == ("reference" if "Pruned" in model else "fused")
    assert fast.test_loss == pytest.approx(plain.test_loss, rel=1e-4)


def own_images(examples):
    random = np.random.RandomState(0)
    return random.randint(256, size=(examples, 28, 28), dtype=np.uint8), np.arange(examples) % 2


def test_lenet_gives_its_layers_and_a_verdict_on_own_images():
    assert len(trained("relu", "lenet.py:Net", layers=True, **DIGITS).layers) == 2
    options = ALONE | {"dataset": own_images(200), "steps": 3, "seeds": 2, "lr": 0.1}
    assert fts_bench.compare("fts", f"{CASES}/lenet.py:Net", **options).comparisons


def test_an_activation_may_flatten_its_input_in_a_resnet():
    def flat(x):
        return x.view(-1).relu().view_as(x)

    x, y = own_images(150)
    options = ALONE | {"dataset": ((x[:132], y[:132]), (x[132:], y[132:])), "epochs": 1}
    ours, right = (trained(each, "resnet-8", **options) for each in (flat, "relu"))
    assert ours.engine == "fused" and ours.test_loss == pytest.approx(right.test_loss, rel=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        *(f"swaps.py:{name}" for name in ("wrapped", "unknown", "only_unknown", "Functional")),
        "decoder.py:Net",
        "gate.py:Highway",
    ],
)
def test_the_identity_leaves_a_network_linear(model):
    assert trained("x", model, **PLAIN).test_accuracy < 65


def test_a_module_around_an_activation_is_swapped_whole():
    ours, right = (trained("mish", f"swaps.py:{n}", **PLAIN) for n in ("wrapped", "wrapped_right"))
    assert ours.test_loss == right.test_loss and ours.test_accuracy > 85


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("partial", "3 of 4 hidden activations .* layer '1', ReLU in layer '3' and .* '5'"),
        ("AcrossBatch", "other examples in its batch.* batch_first=True"),
        ("NoisyTest", r"random in evaluation.* dropout at swaps.py line \d+"),
    ],
)
def test_a_misleading_network_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        trained("relu", f"swaps.py:{model}", **PLAIN)


def test_attention_within_an_example_is_not_refused():
    assert trained("relu", "swaps.py:across_right", **PLAIN | {"steps": 2}).status == "ok"


def test_batch_statistics_are_evaluated_on_mixed_batches_alike_on_every_engine():
    fast, plain = (
        trained("relu", "batchstats.py:net", engine=each, **FLAGS) for each in ("auto", "reference")
    )
    assert fast.test_accuracy > 95
    np.testing.assert_allclose(
        *(unpack_scores(run.outcomes["test_loss"]) for run in (fast, plain)), atol=1e-3
    )


def test_an_edit_to_a_branch_that_is_taken_late_is_noticed():
    path = Path(shutil.copy(CASES / "late.py", "late.py"))

    def is_reused_after(old, new):
        path.write_text(path.read_text().replace(old, new))
        return fts_bench.train("relu", "late.py:Net", **FLAGS | {"steps": 20}).runs[0].cached

    assert not is_reused_after("", "")
    assert is_reused_after("GAIN = 1", '"""A note."""\n\n# And a comment.\nGAIN = (\n    1\n)')
    assert is_reused_after("        h = self.first(x)", "        h = self.first(\n x)  # here")
    assert not is_reused_after("    1\n", "    30\n")
    assert not is_reused_after("h * GAIN", "h / GAIN")


def test_weights_that_init_cannot_reach_are_refused():
    with pytest.raises(InputError, match="--init cannot redraw"):
        trained("relu", "weightnorm.py:net", init="he", **PLAIN)


def test_a_language_model_may_return_a_pair():
    Path("story.txt").write_text("".join(np.random.RandomState(0).choice(list("ab c,\n"), 3000)))
    options = ALONE | {"dataset": "story.txt", "steps": 3}
    pair, plain = (trained("relu", f"swaps.py:{n}", **options) for n in ("PairLM", "PlainLM"))
    assert pair.test_loss == plain.test_loss


def test_an_activation_for_images_trains_in_a_dense_network():
    ours = trained(f"{CASES}/swaps.py:ImageOnly", "32-32", **PLAIN)
    right = trained("x*sigmoid(g*x):g=learn_each(1)", "32-32", **PLAIN)
    assert ours.test_loss == pytest.approx(right.test_loss, rel=1e-2)


class LastOnly(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        print("number of parameters: few")
        self.body = nn.Sequential(nn.Embedding(vocab_size, 8), nn.GELU(), nn.Linear(8, vocab_size))

    def forward(self, ids, targets=None):
        if targets is None:
            return self.body(ids[:, [-1]]), None
        logits = self.body(ids)
        return logits, nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def test_a_model_that_needs_targets_to_predict_every_position_trains():
    (run,) = fts_bench.train("relu", LastOnly, steps=3, **ALONE).runs
    assert (run.status, run.dataset) == ("ok", "text-sample")
