"""Which device `auto` takes."""

import pytest
import torch

from fts_bench.engines import devices
from fts_bench.engines.devices import _has_cuda


@pytest.mark.parametrize(("version", "found"), [("2.11.0+rocm7.1", True), ("2.11.0", False)])
def test_an_amd_gpu_is_found_without_nvidias_driver(version, found, monkeypatch):
    monkeypatch.setattr(devices, "_has_nvidia_driver", lambda: False)
    monkeypatch.setattr(devices, "library_version", lambda name: version)
    monkeypatch.setattr(devices.Path, "exists", lambda path: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert _has_cuda() == found
