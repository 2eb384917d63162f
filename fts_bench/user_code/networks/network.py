"""A run's network as a PyTorch module, with the activation under test built in."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import make_ungated_module, trainable
from fts_bench.core.run import RunSpec
from fts_bench.user_code.analysis.units import find_axes, on_units
from fts_bench.user_code.isolation import seeded
from fts_bench.user_code.networks.inputs import as_inputs, sample_batch
from fts_bench.user_code.networks.ready_made import logits_of
from fts_bench.user_code.python_state import rewound
from fts_bench.util import seeding
from fts_bench.util.errors import InputError

_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
# An attribute that we set on each activation layer, so that deep copies are recognised too.
_MARK = "_is_fts_bench_activation"


class Network(nn.Module):
    """A built-in or user-supplied network, which takes flat examples as a `Split` holds them.

    `body` is the network itself, and `activations` lists its layers of the activation under test.
    Building it seeds PyTorch's generator.
    """

    def __init__(self, run: RunSpec) -> None:
        super().__init__()
        self.shape = run.dense_widths[:1] or run.data.shape
        self.differentiates_in_forward = False
        made: list[nn.Module] = []

        def activation(width: Any = None, inplace: bool = False) -> nn.Module:
            """The factory that the builder calls for each activation layer.

            `inplace` only saves memory, so it is ignored, even if it is passed as the first
            argument.
            """
            if not isinstance(width, Integral | None):
                raise InputError(
                    f"{run.model.name} gives its activation factory a {type(width).__name__}. The "
                    "factory makes a layer, from nothing or from the width: act = activation(), "
                    "and then act(x)."
                )
            units = None if width is None or isinstance(width, bool) else int(width)
            # With a separate seed, a randomly initialised activation does not change the initial
            # weights of later layers, which must be the same for every activation.
            with seeded(seeding.stir(seeding.dropout_key(run.seed), -1 - len(made))):
                made.append(make_ungated_module(run.activation, units))
            setattr(made[-1], _MARK, True)
            return on_units(made[-1], units, only_matrices=bool(run.dense_widths))

        torch.default_generator.manual_seed(run.seed)
        with rewound(run.activation.definition):
            self.body = run.architecture.build(activation, run.task, run.recipe, run.seed)
        held = [module for module in self.modules() if hasattr(module, _MARK)]
        # One in a plain list or a closure still works, so long as it has nothing to learn.
        self.activations = held + [m for m in made if m not in held and not trainable(m)]
        self.float()
        # Inputs take this parameter's type. Finding it in each pass would slow a tiny network.
        self._first_parameters = list(self.parameters())[:1]

        example = sample_batch(run, rows=2)
        if any(map(nn.parameter.is_lazy, self.state())):
            self.eval().predict(example)  # a lazy layer takes its shape from its first input
        if run.recipe.init != "own":
            self._redraw_weights(run)
        find_axes(self, lambda: self.eval()(example))
        self.train()

    def _redraw_weights(self, run: RunSpec) -> None:
        """Initialise the linear and convolutional layers again, as --init asks."""
        layers = self.weighted()
        if not layers or not all(isinstance(m.weight, nn.Parameter) for m in layers):
            problem = (
                "computes a layer's weights from other parameters, as weight norm does"
                if layers
                else "has no linear or convolutional layer of torch.nn"
            )
            raise InputError(
                f"--init cannot redraw the weights of {run.model.name}, which {problem}. Leave "
                "--init out, and set the initial weights in the builder."
            )
        if run.activation.gated:
            # The extra layers come last, so that the rest get what they do with a plain activation.
            gates = self.body.gates()
            layers = [layer for layer in layers if layer not in gates] + gates
        for index, module in enumerate(layers):
            shape = tuple(module.weight.shape)
            weights = seeding.initial_weights(run.seed, index, shape, run.recipe.init)
            module.weight.data.copy_(torch.from_numpy(weights))
            if module.bias is not None:
                nn.init.zeros_(module.bias)

    def weighted(self) -> list[nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d]:
        """Return the linear and convolutional layers, except any inside an activation."""
        inside = {module for activation in self.activations for module in activation.modules()}
        return [m for m in self.modules() if isinstance(m, _WEIGHTED) and m not in inside]

    def weights(self) -> list[Tensor]:
        return [parameter for module in self.weighted() for parameter in module.parameters()]

    def learned(self) -> list[list[Tensor]]:
        """Return each activation layer's trainable parameters."""
        return [list(trainable(module).values()) for module in self.activations]

    def state(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = self._first_parameters[0].dtype if self._first_parameters else torch.float32
        return logits_of(self.body(as_inputs(inputs, self.shape, dtype)))

    def predict(self, inputs: Tensor) -> Tensor:
        """The outputs without a gradient. Autograd stays on only for a network that needs it."""
        if not self.differentiates_in_forward:
            try:
                with torch.no_grad():
                    return self(inputs).detach()
            except RuntimeError as error:
                if "does not require grad" not in str(error):
                    raise
                self.differentiates_in_forward = True
        with torch.enable_grad():
            return self(inputs).detach()
