"""Times a small Llama's training step as it is, under enable(), and after optimize()."""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import torch_gemm

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
width, length = (2048, 2048) if device.type == "cuda" else (64, 32)

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=16 * width,
    hidden_size=width,
    intermediate_size=4 * width,
    num_hidden_layers=2,
    num_attention_heads=16,
)
model = LlamaForCausalLM(config).to(device, torch.bfloat16)
tokens = torch.randint(config.vocab_size, (4, length), device=device)


def measure(title: str) -> None:
    times = []
    for _ in range(5):
        model.zero_grad()
        start = time.perf_counter()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        value = loss.item()  # Waits for the GPU.
        times.append(time.perf_counter() - start)
    print(f"{title:<11} {1e3 * min(times):6.1f} ms, loss {value:.3f}")


measure("PyTorch")

torch_gemm.enable()  # PyTorch's own products come here. The model does not change.
measure("enable()")

torch_gemm.optimize(model)  # The MLPs and the loss are fused. The parameters do not change.
measure("optimize()")

print(torch_gemm.optimization_report(model))
print(torch_gemm.routing_report())
