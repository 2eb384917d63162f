from torch import nn


class Net(nn.Module):
    """A linear residual, as in MobileNetV2, written with +=."""

    def __init__(self, activation, classes):
        super().__init__()
        self.stem, self.act = nn.Conv2d(1, 16, 3, padding=1), activation()
        self.conv, self.bn = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
        self.fc = nn.Linear(16, classes)

    def forward(self, x):
        x = self.act(self.stem(x))
        out = self.bn(self.conv(x))
        out += x
        return self.fc(out.mean((2, 3)))
