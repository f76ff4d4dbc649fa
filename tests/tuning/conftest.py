"""CPU products go through routing, with an H100's plans and times that a test sets."""

import contextlib
import types

import pytest

import torch_gemm
from torch_gemm import _routing, _tuning, _tuning_contest
from torch_gemm._timing import Recording, Timer


@pytest.fixture(autouse=True)
def cpu_is_routed(monkeypatch, request):
    monkeypatch.setattr(_routing, "_cpu_too", not request.node.get_closest_marker("gpu"))
    torch_gemm.routing_report(reset=True)
    yield
    torch_gemm.disable()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plans.json"


@pytest.fixture
def clock(monkeypatch):
    """Set `cost` to a function of a side and the recorded product. By default our plans win."""
    clock = types.SimpleNamespace(cost=lambda side, recorded: 20.0 if side == "pytorch" else 10.0)
    clock.timed, real_trial = [], _tuning_contest._trial

    @contextlib.contextmanager
    def trial(side, recorded):
        clock.trial = side, recorded
        with real_trial(side, recorded):
            yield

    class SetTimer(Timer):
        def __init__(self, device):
            self.device = device

        def record(self, calls, *, capturable=True):
            side, recorded = clock.trial
            calls[-1]()
            if recorded not in clock.timed:
                clock.timed.append(recorded)
            return Recording(lambda: clock.cost(side, recorded), 1)

        def _replay_us(self, recordings):
            return [recording.replay() for recording in recordings]

    monkeypatch.setattr(_tuning_contest, "_trial", trial)
    monkeypatch.setattr(_tuning, "_make_timer", SetTimer)
    return clock
