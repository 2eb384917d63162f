"""Fits a photograph with a network from pixel coordinates to brightness (Sitzmann et al. 2020).

    fts-bench compare -a sin -a gelu --trainer examples/siren.py:fit --goal max

A sine needs its own initialisation, so this trainer also asks for the activation's `name`. The
photograph is the U.S. Navy's public-domain portrait of Grace Hopper, which comes with Matplotlib.
"""

import math

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from torch import nn

SIDE = 32  # pixels
WIDTH = 64
OMEGA = 30  # SIREN's frequency


def load_image():
    """Return the coordinates, as [pixel, 2] in [-1, 1], and the brightness, as [pixel, 1]."""
    image = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))
    brightness = torch.tensor(np.array(image.convert("L").resize((SIDE, SIDE)))) / 255
    axis = torch.linspace(-1, 1, SIDE)
    return torch.cartesian_prod(axis, axis), brightness.reshape(-1, 1)


def initialise_as_siren(layers):
    """The first layer spans many periods, and the others keep their inputs at unit variance."""
    for layer in layers:
        bound = OMEGA / 2 if layer is layers[0] else math.sqrt(6 / WIDTH)
        nn.init.uniform_(layer.weight, -bound, bound)
    layers[-1].weight.data /= OMEGA


def fit(activation, name, seed, lr, steps=250):
    """Train once, and return the peak signal-to-noise ratio in decibels."""
    torch.manual_seed(seed)
    coordinates, brightness = load_image()
    layers = [nn.Linear(2, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)]
    if name == "sin":
        initialise_as_siren(layers)
    network = nn.Sequential(layers[0], activation(WIDTH), layers[1], activation(WIDTH), layers[2])

    optimizer = torch.optim.Adam(network.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        loss = (network(coordinates) - brightness).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        error = (network(coordinates) - brightness).square().mean()
    return {"psnr": -10 * error.log10()}
