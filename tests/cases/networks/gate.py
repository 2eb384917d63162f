import torch
from torch import nn


class Highway(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.gate, self.last = (
            nn.Linear(shape[0], 8),
            nn.Linear(8, 8),
            nn.Linear(8, classes),
        )
        self.relu, self.sigmoid = nn.ReLU(), nn.Sigmoid()

    def forward(self, x):
        x = self.first(x)
        return self.last(torch.lerp(x, self.relu(x), self.sigmoid(self.gate(x))))
