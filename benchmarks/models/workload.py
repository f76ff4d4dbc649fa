"""A step of a model, as each of the two sides takes it."""

import copy
import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

import torch_gemm

Forward = Callable[[], Tensor]


def optimized_twin(model: torch.nn.Module) -> torch.nn.Module:
    """A copy that has been through `optimize`, and has the very same parameters."""
    shared = {id(weight): weight for weight in model.parameters()}
    return torch_gemm.optimize(copy.deepcopy(model, shared))


@dataclasses.dataclass
class Workload:
    """A step is `forward`, then for a model in training a backward pass and its optimiser."""

    forward: Forward
    #: The dtype of the products, which decides how closely the two sides must agree.
    dtype: torch.dtype
    trained: torch.nn.Module | None = None
    optimizer: torch.optim.Optimizer | None = None
    in_graph: bool = False
    #: What our side runs in place of `forward`, where it does more than turn routing on.
    rewritten: Forward | None = None
    #: Its subject is the host's time, which compiling would hide.
    eager_only: bool = False
    #: Of what `forward` returns, where that is not a loss.
    gradient: Tensor | None = None
    #: Counts only the time in which the GPU is busy, and not its waits for the host.
    in_gpu_time: bool = False
    #: Of a mixture of experts: the eager step, in which our side repeats the other's routing.
    pinned: "Workload | None" = None

    def compiled(self) -> "Workload":
        rewritten = self.rewritten and torch.compile(self.rewritten, dynamic=False)
        forward = torch.compile(self.forward, dynamic=False)
        return dataclasses.replace(self, forward=forward, rewritten=rewritten)

    def run(self, ours: bool) -> Tensor:
        """A step that leaves the weights as they are. Returns the loss, or the output."""
        forward = self.rewritten if ours and self.rewritten else self.forward
        if self.trained is None:
            with torch.no_grad():
                return forward()
        self.trained.zero_grad()
        loss = forward()
        loss.backward(self.gradient)
        return loss.detach()

    def step(self, ours: bool) -> None:
        self.run(ours)
        if self.optimizer:
            self.optimizer.step()

    def results(self, ours: bool) -> dict[str, Tensor]:
        """All that a step computes. The seed gives every call the same dropout masks."""
        torch.manual_seed(0)
        result = self.run(ours)
        if self.trained is None:
            return {"output": result}
        weights = self.trained.named_parameters()
        gradients = {name: weight.grad for name, weight in weights if weight.grad is not None}
        return {"loss" if self.gradient is None else "output": result, **gradients}
