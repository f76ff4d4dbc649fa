"""What every test shares: the gpu marker, the device fixture and a clean start."""

import os
import tempfile

import pytest
import torch

from .kernels.plans import skip_without


def pytest_configure(config):
    # Inductor's cache does not notice a rebuilt library, and would bring back a stale backward.
    cache = tempfile.TemporaryDirectory(prefix="torch_gemm_inductor_", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache.name
    # The graphs here are tiny: starting a pool of compilers takes longer than compiling them.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))


def pytest_collection_modifyitems(items):
    if torch.cuda.is_available():
        return
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU, and none is visible"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each device."""
    return request.param


@pytest.fixture
def needs_wgmma():
    skip_without("wgmma")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def pretrained():
    """The folder of a small chat model."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub = pytest.importorskip("huggingface_hub")
    try:  # Unlike from_pretrained, this gives up at once where there is no network.
        return hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
