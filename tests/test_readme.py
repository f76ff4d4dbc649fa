"""The README's example runs as printed, on the CPU if there is no GPU."""

import re
from pathlib import Path

import torch


def test_readme_example(device):
    readme = (Path(__file__).parent.parent / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, flags=re.DOTALL)
    if torch.device(device).type == "cpu":
        example = example.replace('"cuda"', '"cpu"').replace("50257", "257")
    names = {}
    exec(example, names)

    x, w = names["x"].detach().double(), names["w"].detach().double()
    torch.testing.assert_close(names["y"].double(), x @ w.T, rtol=2**-7, atol=1e-3)
    torch.testing.assert_close(
        names["w"].grad.double(), x.sum(0).expand_as(w), rtol=2**-7, atol=1e-3
    )
