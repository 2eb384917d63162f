"""A physics-informed network that solves -u'' = f on [-1, 1], with u = 0 at both ends.

fts-bench compare -a sin --baseline tanh --trainer examples/pinn.py:solve
"""

import math

import torch
from torch import nn

WIDTH = 32
FREQUENCIES = (1, 3)


def exact_solution(x):
    return sum(torch.sin(k * math.pi * x) / k for k in FREQUENCIES)


def source_term(x):
    return sum(k * math.pi**2 * torch.sin(k * math.pi * x) for k in FREQUENCIES)


def solve(activation, seed, lr, budget=1.0, steps=600):
    """Train once, and return the relative error against the exact solution."""
    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Linear(1, WIDTH),
        activation(WIDTH),
        nn.Linear(WIDTH, WIDTH),
        activation(WIDTH),
        nn.Linear(WIDTH, 1),
    )

    def u(x):
        return (1 - x**2) * network(3 * x)  # the first factor meets the boundary conditions

    steps = round(steps * budget)
    optimizer = torch.optim.Adam(network.parameters(), lr=lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        x = (2 * torch.rand(128, 1) - 1).requires_grad_()
        (slope,) = torch.autograd.grad(u(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        loss = (curvature + source_term(x.detach())).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    grid = torch.linspace(-1, 1, 1001).unsqueeze(1)
    with torch.no_grad():
        error = (u(grid) - exact_solution(grid)).norm() / exact_solution(grid).norm()
    return {"loss": error}
