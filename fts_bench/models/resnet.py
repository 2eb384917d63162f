"""The CIFAR ResNet of He et al. (2016), with the activation under test in place of each ReLU."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    """Return a convolution followed by batch norm."""
    conv = nn.Conv2d(inputs, outputs, kernel_size, stride, padding=kernel_size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    """Two 3×3 convolutions and a skip connection."""

    def __init__(self, inputs: int, outputs: int, activation: Callable[[int], nn.Module]) -> None:
        super().__init__()
        # The first block of a new stage doubles the channels, and halves the height and width.
        starts_stage = outputs != inputs
        stride = 2 if starts_stage else 1
        self.first = _conv_norm(inputs, outputs, 3, stride)
        self.first_activation = activation(outputs)
        self.second = _conv_norm(outputs, outputs, 3)
        self.shortcut = _conv_norm(inputs, outputs, 1, stride) if starts_stage else nn.Identity()
        self.second_activation = activation(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.second(self.first_activation(self.first(x)))
        return self.second_activation(residual + self.shortcut(x))


class ResNet(nn.Module):
    """A convolution, three stages of blocks, global average pooling and a linear layer.

    `activation(channels)` must return a new activation layer. `depth` is 6n + 2, for n blocks in
    each stage.
    """

    def __init__(
        self,
        activation: Callable[[int], nn.Module],
        depth: int,
        channels: int,
        outputs: int,
        stage_channels: Sequence[int] = (16, 32, 64),
    ) -> None:
        super().__init__()
        width = stage_channels[0]
        self.stem = _conv_norm(channels, width, 3)
        self.activation = activation(width)

        blocks_per_stage = (depth - 2) // 6
        self.blocks = nn.Sequential()
        for stage_width in stage_channels:
            for _ in range(blocks_per_stage):
                self.blocks.append(BasicBlock(width, stage_width, activation))
                width = stage_width

        self.last = nn.Linear(width, outputs)
        nn.init.kaiming_normal_(self.last.weight, nonlinearity="relu")

    def forward(self, images: Tensor) -> Tensor:
        x = self.activation(self.stem(images))  # [batch, 16, height, width]
        x = self.blocks(x)  # [batch, 64, height / 4, width / 4]
        return self.last(x.mean((2, 3)))  # [batch, outputs]
