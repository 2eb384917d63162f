"""Tiny networks as a user might write them, in which Python costs more than the arithmetic.

Each takes an activation factory. Those at the end are ready-made: they have ReLUs of their own,
which fts-bench swaps.
"""

from torch import Tensor, nn
from torch.nn import functional


def lenet(activation, classes):
    return nn.Sequential(
        nn.Conv2d(1, 6, 5),
        activation(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        activation(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(256, classes),
    )


def mlp(activation, shape, classes):
    """For a table, with batch norm."""
    layers, features = [], shape[0]
    for width in (64, 32):
        layers += [nn.Linear(features, width), nn.BatchNorm1d(width), activation()]
        features = width
    return nn.Sequential(*layers, nn.Linear(features, classes))


class TinyCnn(nn.Module):
    """Its pooling is a function, and so are its activations if `activation` returns one."""

    def __init__(self, activation, classes) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.first_activation, self.second_activation = activation(), activation()
        self.last = nn.Linear(8 * 2 * 2, classes)

    def forward(self, images: Tensor) -> Tensor:  # [batch, 1, 8, 8]
        x = functional.max_pool2d(self.first_activation(self.first(images)), 2)
        x = functional.max_pool2d(self.second_activation(self.second(x)), 2)
        return self.last(x.flatten(1))


class Lstm(nn.Module):
    """Reads a sequence, and classifies it by the last state."""

    def __init__(self, activation, shape, classes) -> None:
        super().__init__()
        self.lstm = nn.LSTM(shape[-1], 32, batch_first=True)
        self.head = nn.Sequential(nn.Linear(32, 32), activation(), nn.Linear(32, classes))

    def forward(self, sequences: Tensor) -> Tensor:  # [batch, step, feature]
        states, _ = self.lstm(sequences)
        return self.head(states[:, -1])


def ready_lenet(classes):
    return lenet(nn.ReLU, classes)


def ready_mlp(shape, classes):
    return mlp(nn.ReLU, shape, classes)


def ready_tiny_cnn(classes):
    return TinyCnn(lambda: functional.relu, classes)


def ready_lstm(shape, classes):
    return Lstm(nn.ReLU, shape, classes)
