"""The CIFAR network of He et al. (2016): a stem, three stages of basic blocks, and a mean."""

from collections.abc import Callable

from torch import Tensor, nn

Factory = Callable[[int], nn.Module]
STAGES = (16, 32, 64)  # channels


def _normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, activation: Factory) -> None:
        super().__init__()
        stride = outputs // inputs  # a stage doubles the channels and halves the sides
        self.first = _normalised(inputs, outputs, 3, stride)
        self.first_activation = activation(outputs)
        self.second = _normalised(outputs, outputs, 3)
        self.shortcut = _normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.second_activation = activation(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.first_activation(self.first(x)))
        return self.second_activation(residual + self.shortcut(x))


class ResNet(nn.Module):
    def __init__(self, activation: Factory, depth: int, channels: int, outputs: int) -> None:
        super().__init__()
        widths = [width for width in STAGES for _ in range((depth - 2) // 6)]
        self.stem, self.activation = _normalised(channels, STAGES[0], 3), activation(STAGES[0])
        pairs = zip([STAGES[0], *widths], widths, strict=False)
        self.blocks = nn.Sequential(*(BasicBlock(*pair, activation) for pair in pairs))
        self.last = nn.Linear(STAGES[-1], outputs)
        nn.init.kaiming_normal_(self.last.weight, nonlinearity="relu")

    def forward(self, images: Tensor) -> Tensor:
        """[batch, channels, height, width] to [batch, outputs]."""
        return self.last(self.blocks(self.activation(self.stem(images))).mean((2, 3)))
