"""Trains a mixture of experts, written by hand around torch_gemm.experts, to imitate another."""

import torch

import torch_gemm


class Mixture(torch.nn.Module):
    def __init__(self, hidden: int = 64, width: int = 128, experts: int = 8) -> None:
        super().__init__()
        self.router = torch.nn.Linear(hidden, experts, bias=False)
        self.gate_up = torch.nn.Parameter(torch.randn(experts, 2 * width, hidden) / hidden**0.5)
        self.down = torch.nn.Parameter(torch.randn(experts, hidden, width) / width**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits, index = self.router(x).topk(2)
        # Sorts the tokens by expert, runs each gated MLP and sums the results, on the device.
        return torch_gemm.experts(x, self.gate_up, self.down, index, logits.softmax(-1))


device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)
teacher, student = Mixture().to(device).requires_grad_(False), Mixture().to(device)
optimizer = torch.optim.AdamW(student.parameters(), lr=1e-2)

for step in range(101):
    x = torch.randn(256, 64, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        loss = torch.nn.functional.mse_loss(student(x), teacher(x))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step:3}: loss {loss.item():.3f}")
