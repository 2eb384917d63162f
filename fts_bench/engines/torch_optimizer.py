"""Build a recipe's PyTorch optimizer, and decide which parameters weight decay applies to."""

import pkgutil
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.core.recipe import Recipe
from fts_bench.core.run import RunSpec
from fts_bench.user_code.networks.hidden_matrices import find_hidden_matrices
from fts_bench.user_code.networks.network import Network

# Layers that use their weight as a matrix, whatever its shape. Matched by the name of a base class.
_MATRIX_LAYERS = {"Linear", "_ConvNd", "Embedding", "RNNBase"}


def make_torch_optimizer(network: Network, run: RunSpec) -> torch.optim.Optimizer:
    """Return the optimizer that the recipe's entry in `core/optimizers.py` describes."""
    recipe = run.recipe
    spec = recipe.optimizer_spec
    factory = pkgutil.resolve_name(spec.factory)
    arguments = spec.arguments(**{name: getattr(recipe, name) for name in spec.options})
    if spec.needs_hidden_matrices:
        names = find_hidden_matrices(run)
        arguments["hidden"] = [p for name, p in network.named_parameters() if name in names]
    return factory(_parameter_groups(network, recipe), lr=recipe.lr, **arguments)


def _parameter_groups(network: Network, recipe: Recipe) -> list[dict[str, Any]]:
    """Return a group with weight decay and a group without, leaving out one that is empty."""
    decayed_ids = {id(parameter) for parameter in decayed_parameters(network, recipe)}
    with_decay = [p for p in network.parameters() if id(p) in decayed_ids]
    without_decay = [p for p in network.parameters() if id(p) not in decayed_ids]
    groups = []
    if with_decay:
        groups.append({"params": with_decay, "weight_decay": recipe.weight_decay})
    if without_decay:
        groups.append({"params": without_decay, "weight_decay": 0.0})
    return groups


def decayed_parameters(network: Network, recipe: Recipe) -> list[Tensor]:
    """Return the weight matrices and convolution kernels, or nothing if the recipe has no decay.

    The activation's own parameters never decay: pulling them to 0 would bias the comparison.
    """
    if not recipe.weight_decay:
        return []
    activation_modules = {
        module for activation in network.activations for module in activation.modules()
    }
    decayed: list[Tensor] = []
    for module in network.modules():
        if module in activation_modules or _is_normalisation(module):
            continue
        for name, parameter in module.named_parameters(recurse=False):
            if "bias" not in name and _is_matrix(parameter, module):
                decayed.append(parameter)
    return decayed


def _is_matrix(parameter: Tensor, module: nn.Module) -> bool:
    long_axes = [size for size in parameter.shape if size > 1]
    if len(long_axes) > 1:
        return True
    # A shape such as [1, n] may be a gain for each channel, or the weight of Linear(n, 1).
    return parameter.ndim > 1 and _is_matrix_layer(module)


def _is_matrix_layer(module: nn.Module) -> bool:
    return any(name in _MATRIX_LAYERS for name in _class_names(module))


def _is_normalisation(module: nn.Module) -> bool:
    """Go by the class's name, but not for a block such as PreNorm, or a weight-normalised layer."""
    named_norm = any("Norm" in name for name in _class_names(module))
    return named_norm and not any(module.children()) and not _is_matrix_layer(module)


def _class_names(module: nn.Module) -> list[str]:
    """Return the names of the module's class and of all its base classes."""
    return [cls.__name__ for cls in type(module).__mro__]
