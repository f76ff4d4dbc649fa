"""Quantises a pretrained language model's weights, and lets it answer a question."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_gemm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
# So small a model loses much in 4 bits. One of several billion parameters bears them well.
parser.add_argument("--format", default="int8", choices=["int4", "int8", "fp8", "mxfp4"])
parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(device)

torch_gemm.quantize(model, arguments.format)

question = [{"role": "user", "content": "What is the capital of France?"}]
prompt = tokenizer.apply_chat_template(
    question, add_generation_prompt=True, return_dict=True, return_tensors="pt"
).to(device)
tokens = model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False)
print(tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))
