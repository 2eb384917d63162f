"""Look inside a run's network, whichever engine trains it.

`Inspector` measures the activation layers during and after training. The two functions at the end
describe the activation's trainable parameters before training.
"""

from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from fts_bench.activations.modules import trainable
from fts_bench.core.records import LayerProbe, LayerStatistics
from fts_bench.core.run import RunSpec
from fts_bench.engines.contract import Engine, Job
from fts_bench.engines.fused.gpu.streams import Streams
from fts_bench.engines.layer_measures import layer_states, layer_statistics
from fts_bench.engines.reference import ReferenceEngine, flat_values
from fts_bench.user_code.isolation import on_cpu, torch_settings
from fts_bench.user_code.networks.network import Network
from fts_bench.util import seeding

_PROBE_EXAMPLES = 256
_PROBE_CHARACTERS = 1024  # of a text, where every position in a window has its own prediction


class Inspector:
    """Measures the layers of a job's runs. An `index` is a run's position in the job.

    It copies a run's values into a spare network and measures that, so training cannot be affected.
    """

    def __init__(self, job: Job) -> None:
        self.runs = job.runs
        self.device = job.backend.device
        data = job.first_run.data
        examples = _PROBE_EXAMPLES
        if data.task == "text":
            examples = max(_PROBE_CHARACTERS // data.features, 1)
        self.probe_batch = data.test.sample(examples)

        # The seeds of one activation take turns in one spare network.
        self.spares: dict[int, Network] = {}
        for run in job.runs:
            if id(run.activation) not in self.spares:
                with self._settings(run):
                    self.spares[id(run.activation)] = Network(run).to(self.device)

    def probe(self, engine: Engine, index: int, step: int) -> LayerProbe:
        """Return the state of each of a run's activation layers on the probe batch."""
        run = self.runs[index]
        with self._settings(run):
            network = self._current_network(engine, index)
            layers = layer_states(network, run.task, self.probe_batch, self.device)
        return LayerProbe(step, len(self.probe_batch), layers)

    def final_statistics(self, engine: Engine, index: int) -> list[LayerStatistics]:
        """Return each activation layer's mean and exact zeros, on the whole test set."""
        run = self.runs[index]
        with self._settings(run):
            network = self._current_network(engine, index)
            return layer_statistics(network, run.data.test, self.device)

    def _settings(self, run: RunSpec) -> AbstractContextManager[None]:
        return torch_settings(self.device, "fp32", seeding.dropout_key(run.seed))

    @torch.no_grad()
    def _current_network(self, engine: Engine, index: int) -> Network:
        """Return the spare network, holding the values that the run has now."""
        spare = self.spares[id(self.runs[index].activation)]
        if isinstance(engine, Streams):
            _copy_state(engine.engines[index].network, spare)
        elif isinstance(engine, ReferenceEngine):
            _copy_state(engine.network, spare)
        else:  # the cpu and cuda engines hold arrays, and no module
            _copy_arrays(engine, index, spare)
        return spare


def _copy_state(source: Network, target: Network) -> None:
    """Copy the parameters and buffers, and any number or tensor that a module keeps beside them."""
    targets = dict(target.named_modules())
    for path, module in source.named_modules():
        if path not in targets:
            continue
        state = dict(vars(module))
        state.update(module.named_parameters(recurse=False))
        state.update(module.named_buffers(recurse=False))
        for name, value in state.items():
            if isinstance(value, Tensor):
                _copy_tensor(value, targets[path], name)
            elif isinstance(value, int | float):
                setattr(targets[path], name, value)


def _copy_tensor(value: Tensor, module: nn.Module, name: str) -> None:
    current = getattr(module, name, None)
    if isinstance(current, nn.Parameter) and current.shape == value.shape:
        current.copy_(value)
    elif isinstance(value, nn.Parameter):
        setattr(module, name, nn.Parameter(value.clone(), value.requires_grad))
    else:
        setattr(module, name, value.detach().clone())


def _copy_arrays(engine: Engine, index: int, network: Network) -> None:
    for tensor, array in zip(network.weights(), engine.weights(index), strict=True):
        tensor.copy_(torch.from_numpy(array))
    learning_layers = [parameters for parameters in network.learned() if parameters]
    for parameters, learned in zip(learning_layers, engine.learned(index), strict=True):
        pieces = torch.tensor(learned).split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.copy_(piece.view_as(parameter))


def parameter_sizes(run: RunSpec) -> list[dict[str, int]]:
    """Return the name and size of each trainable parameter, for each activation layer.

    They label the flat values of `RunRecord.learned`. The result is empty if the network cannot be
    built, as when the user's code has changed since the run.
    """
    try:
        with on_cpu(run):
            layers = Network(run).activations
    except Exception:
        return []
    return [{name: p.numel() for name, p in trainable(layer).items()} for layer in layers]


def parameter_starts(run: RunSpec) -> tuple[tuple[float, ...], ...]:
    """Return the initial values of each activation layer's trainable parameters, flattened."""
    with on_cpu(run):
        layers = Network(run).learned()
    return tuple(tuple(flat_values(parameters)) for parameters in layers)
