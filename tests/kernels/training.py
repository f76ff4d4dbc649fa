"""What the tests of a training step on the GPU share."""

import torch

from ..operators.operator_cases import assert_equal


def peak_bytes(step):
    """Above what was allocated before, in a second run."""
    step()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() - before


def assert_replays(step, change):
    """`step` returns the same bits twice, and a graph of it follows a change of its inputs.

    A capture fails if anything in it synchronises.
    """
    assert_equal(step(), step())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    change()
    graph.replay()
    assert_equal(captured, step())
