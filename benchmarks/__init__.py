"""Measurements of torch_gemm, run from a checkout. Each command explains itself with --help.

python -m benchmarks          our kernels against PyTorch's, suite by suite
python -m benchmarks grouped  grouped products against torch._grouped_mm and DeepGEMM
python -m benchmarks block    block-scaled and grouped fp8 against PyTorch's and DeepGEMM
python -m benchmarks.models   whole steps of models, with routing and without
python -m benchmarks.sweep    the planner's choice against the plans that it passed over
python -m benchmarks.tuning   what routing by a tuning file gains, and what it misses
python -m benchmarks.host     the wall time of an eager call
python -m benchmarks.scaling  time and scratch memory when one size is ten times the usual
python -m benchmarks.error    each float32 precision's error against K
python -m benchmarks.fit      the cost model's constants, from sweeps
python -m benchmarks.chart    the chart of an earlier run, from its JSON
python -m benchmarks.headline the README's chart, from the manual's figures

python -m benchmarks.operators        symmetric and gated products against PyTorch's ways
python -m benchmarks.training         the fused MLP, loss and Muon against PyTorch's and Liger's
python -m benchmarks.fp8              training in fp8: its passes, layers, a model's step and loss
python -m benchmarks quantized        quantised weights against bfloat16, aten's own and Humming
python -m benchmarks.quantized_decode a decode step of Llama-3-8B's shapes on such weights
python -m benchmarks.perplexity       what each format of weights costs a language model
python -m benchmarks.shared_memory    a main loop's bank conflicts, counted by ncu
"""
