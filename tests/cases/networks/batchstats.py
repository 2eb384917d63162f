from torch import nn


def net(activation, shape, classes, tracked=False):
    return nn.Sequential(
        nn.Linear(shape[0], 16),
        nn.BatchNorm1d(16, track_running_stats=tracked),
        activation(),
        nn.Linear(16, classes),
    )


def tracked(activation, shape, classes):
    return net(activation, shape, classes, True)
