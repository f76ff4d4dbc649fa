"""Tuning files written by a test, and what routing then does."""

import json

import torch

import torch_gemm

CPU = {"name": "CPU", "sms": 1, "code": "CPU"}
PLAN = "tiled_64x64+plain"


def entry(choice=PLAN, product="mm float32 nt", m=64, n=32, k=48):
    sizes = {"batch": 1, "m": m, "n": n, "k": k}
    return {"product": product, **sizes, "choice": choice, "microseconds": 3.5}


def write(path, *entries, gpu=CPU):
    path.write_text(json.dumps({"format": 1, "gpu": gpu, "entries": entries}))
    return path


def entries_of(path):
    return json.loads(path.read_text())["entries"]


def linear(m=64, n=32, k=48, dtype=torch.float32, device="cpu"):
    """The operands of x @ weight.T."""
    x, weight = (torch.randint(-2, 3, (rows, k), device=device).to(dtype) for rows in (m, n))
    return x, weight.T


def fate(function, *tensors):
    """The plan that ran or None, and whether the file decided."""
    torch_gemm.routing_report(reset=True)
    function(*tensors)
    report = torch_gemm.routing_report(reset=True)
    (record,) = report.routed + report.declined
    assert report.tuning_hits == record.tuning_hits
    return record.kernel, bool(report.tuning_hits)
