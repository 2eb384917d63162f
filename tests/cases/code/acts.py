"""Each name shows one way in which the code that trains could stop being the user's."""

import random

import numpy as np
import torch
from torch import nn


def through_numpy(x):
    return torch.from_numpy(np.arctan(x.detach().numpy()))


def through_data(x):
    return torch.atan(x.data)


@torch.jit.script
def scripted(x):
    return x * torch.sigmoid(x) + 0.1 * torch.tanh(x)


class CallsScripted(nn.Module):
    def forward(self, x):
        return scripted(x)


class PerUnit(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return torch.tanh(self.gain * x)


def with_argument(x, sharpness):
    return x * torch.sigmoid(sharpness * x)


class GainAndShift(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(2.0))
        self.shift = nn.Parameter(torch.tensor(-2.0))

    def forward(self, x):
        return self.gain * torch.relu(x) + 0.1 * self.shift


in_place = nn.LeakyReLU(0.2, inplace=True)
shrink = nn.Softshrink()
inverse_sinh = torch.asinh


def mask_assigned(x):
    y = torch.tanh(x).clone()
    y[x < -1] = 0
    return y


def forgets_return(x):
    torch.tanh(x)


class Bounded(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.tensor(0.1))

    def forward(self, x):
        self.slope.data = self.slope.data.clamp(0.05, 0.15)
        return torch.where(x > 0, x, self.slope * x)


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.tensor(0.1))
        self.slope.register_hook(lambda gradient: 0.01 * gradient)

    def forward(self, x):
        return torch.where(x > 0, x, self.slope * x)


class RandomSlope(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = random.uniform(0, 1)

    def forward(self, x):
        return nn.functional.leaky_relu(x, self.slope)
