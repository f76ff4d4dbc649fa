"""Quantised weights to test on, each with its values by the format's own definition."""

import torch

import torch_gemm
from torch_gemm._quantized_weight import pack
from torch_gemm._weight_formats import Scheme, Unpacked

from .plans import DECODING_FAMILIES, DECODING_VARIANTS

SCHEMES = {
    "int4_32": Scheme("int4", 32, symmetric=False),
    "int4_64": Scheme("int4", 64, symmetric=False),
    "int4_128": Scheme("int4", 128, symmetric=False),
    "int4_row": Scheme("int4", 0, symmetric=False),
    "int8_128": Scheme("int8", 128),
    "int8_row": Scheme("int8", 0),
    "fp8_128": Scheme("fp8", 128),
    "fp8_row": Scheme("fp8", 0),
    "mxfp4": Scheme("mxfp4", 32),
}
HALVES = (torch.bfloat16, torch.float16)
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
#: wgmma takes the weight as A, and neither multicasts it nor has a tail. mma_direct has no step.
WGMMA_STEPS = ("", "+cluster2", "+cluster3", "+cluster8", "+split2", "+split5")


def spread(groups, scheme, k):
    """Each group's entry for each of its columns."""
    return groups.repeat_interleave(scheme.group_size or k, -1)[..., :k]


def decoded(scheme, codes):
    if scheme.format == "fp8":
        return codes.view(torch.float8_e4m3fn).float()
    if scheme.format == "mxfp4":
        return torch.tensor([*E2M1, *(-x for x in E2M1)], device=codes.device)[codes.long()]
    return codes.float()


def values_of(weight, dtype):
    scheme, codes, scales, zeros, order = weight
    k = codes.shape[-1]
    values = decoded(scheme, codes)
    if zeros is not None:
        values -= spread(zeros, scheme, k)
    factors = torch.exp2(scales.double() - 127) if scheme.format == "mxfp4" else scales
    values = (values * spread(factors.float(), scheme, k)).to(dtype)
    if order is None:
        return values
    return torch.empty_like(values).scatter_(
        -1, order.long().unsqueeze(-2).expand_as(values), values
    )


def random_groups(scheme, shape, low, high, device):
    *rows, k = shape
    return torch.randint(low, high, (*rows, -(-k // (scheme.group_size or k))), device=device)


def random_order(shape, device):
    return torch.rand(*shape[:-2], shape[-1], device=device).argsort().int()


def random_weight(scheme, shape, dtype, device, *, exact=True, ordered=False):
    """A weight and its values. If `exact`, 4200 products with small integers sum exactly.

    If not, it has every code, and scales with which a value must be rounded.
    """
    powers = random_groups(scheme, shape, -2, 1, device)
    scales, zeros = torch.exp2(powers.float()), None
    if not exact:
        scales *= torch.rand_like(scales) + 0.5
    if scheme.format in ("int8", "fp8"):
        codes, scales = torch.randint(-128, 128, shape, dtype=torch.int8, device=device), scales / 4
        if scheme.format == "int8":  # Scales that `dtype` holds take a quicker way.
            scales[..., :32, :] = scales[..., :32, :].to(dtype)
        if scheme.format == "fp8" and exact:
            codes = (codes / 8).to(torch.float8_e4m3fn).view(torch.int8)
        elif scheme.format == "fp8":
            codes = codes.masked_fill(codes & 127 == 127, 0)  # NaN
    else:
        codes = torch.randint(16, shape, dtype=torch.uint8, device=device)
        if scheme.format == "int4":
            scales = scales.to(torch.bfloat16 if dtype == torch.float32 else dtype)
            zeros = random_groups(scheme, shape, 0, 16, device)
        else:
            powers = powers if exact else random_groups(scheme, shape, -26, 13, device)
            scales = (powers + 127).to(torch.uint8)
    weight = Unpacked(
        scheme, codes, scales, zeros, random_order(shape, device) if ordered else None
    )
    return pack(weight, dtype), values_of(weight, dtype)


def holding(values, scheme, ordered=False):
    """A weight that is exactly `values`, which are integers from -3 to 3."""
    order = random_order(values.shape, values.device) if ordered else None
    stored = values.float()
    if ordered:
        stored = stored.gather(-1, order.long().unsqueeze(-2).expand_as(stored))
    powers = random_groups(scheme, values.shape, -1, 1, values.device)
    scales, zeros = torch.exp2(powers.float()), None
    steps = stored / spread(scales, scheme, values.shape[-1])
    if scheme.format == "int4":
        zeros = random_groups(scheme, values.shape, 6, 10, values.device)
        codes = (steps + spread(zeros, scheme, values.shape[-1])).to(torch.uint8)
    elif scheme.format == "mxfp4":
        sizes = torch.bucketize(steps.abs().contiguous(), steps.new_tensor(E2M1))
        codes, scales = (sizes + 8 * (steps < 0)).to(torch.uint8), (powers + 127).to(torch.uint8)
    else:
        kind = torch.int8 if scheme.format == "int8" else torch.float8_e4m3fn
        codes = steps.to(kind).view(torch.int8)
    return pack(Unpacked(scheme, codes, scales, zeros, order), values.dtype)


def exact_linear(x, values, bias=None):
    exact = x.double() @ values.double().T
    return (exact if bias is None else exact + bias).to(x.dtype)


def quantized_layer(layer, scheme, ordered=False, device="cpu"):
    """An expert_layers.Layer with its stacks quantised, and the results that it then has."""
    expected = {k: v for k, v in layer.rounded_once().items() if k not in ("gate_up", "down")}
    names = ("gate_up", "down")
    layer = layer.map(lambda weights: holding(weights, scheme, ordered).to(device), names)
    return layer.map(lambda tensor: tensor.to(device)), expected


def forced(x, weight, bias, kernel):
    """The result, or None if that kernel refuses the call."""
    try:
        return torch_gemm.quantized_linear(x, weight, bias, kernel=kernel)
    except ValueError:
        return None


def decoding_variants(scheme, family):
    """Those of the family for weights of this width. Each takes a product of any shape."""
    width = f"_w{scheme.format[-1]}"
    return sorted(x for x in DECODING_VARIANTS if x.startswith(f"{family}_") and x.endswith(width))


def kernels_to_force(weight, family=None):
    """`explain` does not list these plans. One with steps refuses a short K or an unaligned x."""
    if weight.device.type == "cpu" or weight.dtype not in HALVES:
        return [None]
    names = []
    for name in [family] if family else DECODING_FAMILIES:
        variants = decoding_variants(weight._scheme, name)
        names += [name, *variants]
        if name == "wgmma":
            names += [
                f"{variant}+transpose{steps}" for variant in variants for steps in WGMMA_STEPS
            ]
    return names
