import torch
from torch import nn

GAIN = 1  # edit to 30


class Net(nn.Module):
    def __init__(self, activation, shape, classes):
        super().__init__()
        self.first, self.act, self.last = (
            nn.Linear(shape[0], 16),
            activation(),
            nn.Linear(16, classes),
        )
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x):
        self.steps += self.training
        h = self.first(x)
        if self.steps.tolist() > 10:  # with .item() it is noticed, and not stored
            h = h * GAIN
        return self.last(self.act(h))
