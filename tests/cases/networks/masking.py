import torch
from torch import nn


class Net(nn.Module):
    """In training, drops 95% of the features in place, through a view."""

    def __init__(self, activation, classes):
        super().__init__()
        self.conv, self.act, self.fc = nn.Conv2d(1, 16, 5, 4), activation(), nn.Linear(576, classes)

    def forward(self, x):
        x = self.conv(x)
        if self.training:
            x.view(len(x), -1).mul_(torch.rand(len(x), 576) > 0.95)
        return self.fc(self.act(x).flatten(1))
