import torch
from torch import nn


class Net(nn.Module):
    """Keeps each filter's norm at most 0.6, in place through a view."""

    def __init__(self, activation, classes):
        super().__init__()
        self.c1, self.c2 = nn.Conv2d(1, 8, 5, 2), nn.Conv2d(8, 8, 5, 2)
        self.act, self.fc = activation(), nn.Linear(128, classes)

    def forward(self, x):
        with torch.no_grad():
            w = self.c2.weight.view(8, -1)
            w.mul_((0.6 / w.norm(dim=1, keepdim=True)).clamp(max=1))
        return self.fc(self.act(self.c2(self.act(self.c1(x)))).flatten(1))


class Pruned(Net):
    """Keeps 90% of c2's weights at zero, in place through a view."""

    def __init__(self, activation, classes):
        super().__init__(activation, classes)
        self.register_buffer("cut", torch.rand(1600) < 0.9)

    def forward(self, x):
        self.c2.weight.data.view(-1).masked_fill_(self.cut, 0)
        return self.fc(self.act(self.c2(self.act(self.c1(x)))).flatten(1))
