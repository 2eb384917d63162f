"""Each name shows one way in which the code that trains could stop being the user's."""

import copy

import torch
from torch import nn


class MadeButUnused(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.a, self.b, self.act = nn.Linear(784, 32), nn.Linear(32, 10), activation()

    def forward(self, x):
        return self.b(self.a(x.flatten(1)).relu())


def copied(activation):
    block = nn.Sequential(nn.Linear(784, 32), activation())
    return nn.Sequential(nn.Flatten(), copy.deepcopy(block), nn.Linear(32, 10))


def plain(activation):
    block = nn.Sequential(nn.Linear(784, 32), activation())
    return nn.Sequential(nn.Flatten(), block, nn.Linear(32, 10))


def probabilities(activation):
    return plain(activation).append(nn.Softmax(dim=1))


def passes_inplace(activation):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 32), activation(inplace=True), nn.Linear(32, 10)
    )


class NoArgument(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(784, 10)

    def forward(self, x):
        return self.a(x.flatten(1))


def seeds_itself(activation):
    torch.manual_seed(0)
    return plain(activation)
