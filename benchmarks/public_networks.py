"""Are the hidden activations of public networks swapped, and does the fused engine follow PyTorch?

    pip install timm transformers
    python benchmarks/public_networks.py

Each network is built with random weights and no download, and is given as a ready-made network.
The counts do not use fts-bench's own analysis. "Own" is the number of calls of the library's
activation modules, by forward hooks, in an evaluation of the network as its library builds it.
"Runs" is the number of calls of the activation under test, which counts them itself. "Left" is the
number of operators of the usual activations that PyTorch's profiler still sees after the swap.
"Error" is the relative difference between `fused` and `reference` in the loss of two steps.
"""

import argparse
import time
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import timm
import torch
import torchvision
import transformers
from common import print_table
from torch import nn

from fts_bench.activations.parsing import parse_activation
from fts_bench.core.dataset import Dataset, Split
from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Job
from fts_bench.engines.devices import choose_backend
from fts_bench.engines.trainer import train_job
from fts_bench.execution.planning import Planner
from fts_bench.studies.model_names import parse_models
from fts_bench.tasks.classification import Classification
from fts_bench.tasks.text import Text
from fts_bench.user_code.checks.activation_count import describe_changes
from fts_bench.user_code.networks.inputs import as_inputs, sample_batch
from fts_bench.user_code.networks.network import Network
from fts_bench.util.errors import InputError
from fts_bench.util.listener import Listener

CLASSES, SIDE = 10, 64
USUAL_OPERATORS = "relu gelu silu hardswish hardtanh elu leaky_relu mish"
SMALL_TEXT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL_LLAMA = SMALL_TEXT | {"intermediate_size": 64, "num_key_value_heads": 2, "pad_token_id": 0}


def from_timm(name, **options):
    return lambda classes: timm.create_model(name, num_classes=classes, **options)


def from_torchvision(name, **options):
    return lambda classes: torchvision.models.get_model(name, num_classes=classes, **options)


def language_model(name, **options):
    def build(vocab_size):
        config = transformers.AutoConfig.for_model(name, vocab_size=vocab_size, **options)
        return transformers.AutoModelForCausalLM.from_config(config)

    return build


def image_model(name, **options):
    def build(classes):
        config = transformers.AutoConfig.for_model(name, num_labels=classes, **options)
        return transformers.AutoModelForImageClassification.from_config(config)

    return build


def timm_with_factory(name):
    return lambda act_layer, classes: timm.create_model(
        name, num_classes=classes, act_layer=act_layer
    )


TORCHVISION = """resnet18 squeezenet1_1 densenet121 mobilenet_v2 mobilenet_v3_small
efficientnet_b0 shufflenet_v2_x0_5 regnet_y_400mf convnext_tiny swin_v2_t"""
TIMM = """resnet10t convformer_s18 poolformerv2_s12 mobilenetv3_small_050 ghostnet_050
convnextv2_atto nf_regnet_b0 efficientvit_b0 mobilevitv2_050 mambaout_femto starnet_s050
resnetv2_50d_evos rexnet_100"""
IMAGE_NETWORKS = {
    **{f"torchvision {name}": from_torchvision(name) for name in TORCHVISION.split()},
    "torchvision googlenet": from_torchvision("googlenet", init_weights=False),
    **{f"timm {name}": from_timm(name) for name in TIMM.split()},
    "timm vit_tiny": from_timm("vit_tiny_patch16_224", img_size=SIDE),
    "timm gmlp_ti16": from_timm("gmlp_ti16_224", img_size=SIDE),
    "timm eva02_tiny": from_timm("eva02_tiny_patch14_224", img_size=SIDE, patch_size=16),
    "timm resnet10t, act_layer": timm_with_factory("resnet10t"),
    "timm mobilenetv3_small_100, act_layer": timm_with_factory("mobilenetv3_small_100"),
    "transformers vit": image_model("vit", image_size=SIDE, intermediate_size=64, **SMALL_TEXT),
    "transformers resnet": image_model("resnet", depths=[1, 1], hidden_sizes=[32, 64]),
}
TEXT_NETWORKS = {
    "transformers gpt2": language_model("gpt2", n_embd=32, n_layer=2, n_head=2),
    "transformers llama": language_model("llama", **SMALL_LLAMA),
    "transformers llama, relu2": language_model("llama", hidden_act="relu2", **SMALL_LLAMA),
    "transformers gemma2": language_model("gemma2", head_dim=16, **SMALL_LLAMA),
    "transformers gpt_neox": language_model("gpt_neox", intermediate_size=64, **SMALL_TEXT),
    "transformers opt": language_model("opt", ffn_dim=64, word_embed_proj_dim=32, **SMALL_TEXT),
    "transformers bloom": language_model("bloom", hidden_size=32, n_layer=2, n_head=2),
    "transformers mixtral": language_model("mixtral", num_local_experts=4, **SMALL_LLAMA),
    "transformers rwkv": language_model("rwkv", hidden_size=32, num_hidden_layers=2),
    "transformers mamba": language_model("mamba", hidden_size=32, num_hidden_layers=2),
}


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x.atan()


def run_of(name: str, activation) -> RunSpec:
    random, is_text = np.random.default_rng(0), name in TEXT_NETWORKS
    if is_text:
        ids = random.integers(CLASSES, size=(8, 64))
        split, shape = Split(ids, np.roll(ids, -1, 1).astype(np.int32)), (64,)
    else:
        pixels = random.integers(256, size=(8, 3 * SIDE * SIDE), dtype=np.uint8)
        split, shape = Split(pixels, np.arange(8, dtype=np.int32)), (3, SIDE, SIDE)
    task = (Text if is_text else Classification)(Dataset("random", split, split, shape, CLASSES))
    (model,) = parse_models((IMAGE_NETWORKS | TEXT_NETWORKS)[name])
    recipe = Recipe(epochs=1, batch_size=4, lr=1e-3, dropout=0, init="own")
    return RunSpec(model.renamed(name), parse_activation(activation), task, recipe, 0)


def own_activation_calls(run: RunSpec) -> int:
    """Calls of the outermost modules that are named like an activation."""
    asks_for_factory = "act_layer" in run.model.name
    network = run.model.builder(*([nn.ReLU] if asks_for_factory else []), CLASSES).eval()
    results = ("lu", "lu6", "swish", "mish", "activation", "gelutanh")
    names = [
        name
        for name, module in network.named_modules()
        if type(module).__name__.lower().endswith(results)
        and not any(item.dim() > 1 for item in module.parameters())
    ]
    calls = Counter[str]()
    for module in {network.get_submodule(n) for n in names if n.rpartition(".")[0] not in names}:
        module.register_forward_hook(lambda *_: calls.update(["own"]))
    network(as_inputs(sample_batch(run), run.data.shape))
    return calls["own"]


def counts_after_swap(name: str) -> tuple[int, int]:
    run = run_of(name, Counting)
    network, Counting.calls = Network(run).eval(), 0
    with torch.profiler.profile() as profile:
        network(sample_batch(run))
    names = (event.name.removeprefix("aten::").rstrip("_") for event in profile.events())
    return Counting.calls, sum(item in USUAL_OPERATORS.split() for item in names)


def try_network(name: str) -> dict[str, object]:
    run, began = run_of(name, "mish"), time.perf_counter()
    row: dict[str, object] = {"Network": name, "Own": own_activation_calls(run)}
    try:
        (planned,) = Planner(choose_backend("cpu", "auto", "fp32"), True, Listener()).plan([run])
    except InputError as refusal:
        return row | {"Note": f"Refused: {refusal}"}
    row["Checks (s)"] = f"{time.perf_counter() - began:.1f}"
    row["Runs"], row["Left"] = counts_after_swap(name)
    plain = replace(planned.backend, engine=choose_backend("cpu", "reference", "fp32").engine)
    fast, slow = (
        train_job(Job((planned.run,), backend, planned.size))[0]
        for backend in (planned.backend, plain)
    )
    error = abs(fast.checkpoints[-1].loss / slow.checkpoints[-1].loss - 1)
    notes = [*describe_changes(run), fast.engine_reason]
    return row | {"Stored": bool(planned.key), "Error": f"{error:.0e}", "Note": " ".join(notes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the networks with one of these in the name")
    words = parser.parse_args().words or [""]
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    rows = []
    for name in IMAGE_NETWORKS | TEXT_NETWORKS:
        if any(word in name for word in words):
            rows.append(try_network(name))
            print(*rows[-1].values(), sep=" | ", flush=True)
    print_table([{key: value for key, value in row.items() if key != "Note"} for row in rows])


if __name__ == "__main__":
    main()
