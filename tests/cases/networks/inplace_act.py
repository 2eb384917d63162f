import torch
from torch import nn
from torchvision.models.resnet import BasicBlock


def net(classes):
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, 1, 1),
        nn.ReLU(),
        BasicBlock(16, 16),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, classes),
    )


class Swish(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.b = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return x * torch.sigmoid(self.b * x)
