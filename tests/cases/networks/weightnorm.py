from torch import nn
from torch.nn.utils.parametrizations import weight_norm


def net(activation, shape, classes):
    return nn.Sequential(
        weight_norm(nn.Linear(shape[0], 16, bias=False)),
        activation(),
        weight_norm(nn.Linear(16, classes, bias=False)),
    )
