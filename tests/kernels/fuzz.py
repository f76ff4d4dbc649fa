"""Checks seeded random calls bit for bit, over operator, dtype, shape, strides, offset and plan.

An `out` lies within poison, and no byte of that may change. Any other result is allocated between
two poisoned blocks. A case depends on the seed and its own number alone, so it can be run again
with --first NUMBER --cases 1, and the same --only.
"""

import argparse
import collections
import dataclasses
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

import torch

import torch_gemm

from .checker import differs, is_well_formed, mismatch
from .memory import Guards, soil
from .plans import DECODING_VARIANTS, LAYER_VARIANTS, VARIANTS, affordable, every_plan, variant
from .random_calls import KINDS, random_call

#: Workers take turns on the GPU, so each waits for it only once in this many cases.
CASES_AT_ONCE = 100
SECONDS_FOR_ALL_PLANS = 1.0


@dataclasses.dataclass
class Trial:
    description: str
    variant: str | None
    wrong: torch.Tensor  # Still on the device.


def random_plan(random, call):
    """Each variant that can run the call is as likely as any other."""
    if call.options is None:
        return None
    plans = affordable(every_plan(call.a, call.b, None, **call.options), SECONDS_FOR_ALL_PLANS)
    if plans[0].name is None:
        return None
    chosen = random.choice(sorted(set(map(variant, plans))))
    return random.choice([plan for plan in plans if variant(plan) == chosen])


def run_forced(call, plan):
    """The result, and the kernel that was forced. A plan may refuse the call's C or its `out`."""
    for kernel in (plan.name, variant(plan)) if plan else ():
        try:
            return call.run(kernel=kernel), kernel
        except ValueError:
            pass
    return call.run(), None


def run_guarded(call, plan):
    """As `run_forced`, and whether anything round the result has changed."""
    scratch_bytes = plan.scratch_bytes if plan else 0
    out = call.others.get("out")
    if out is None:
        guards = Guards(call.expected.nbytes, call.a.device)
        soil(call.a.device, call.expected.nbytes, scratch_bytes)
        return *run_forced(call, plan), guards.broken()

    memory = torch.empty(0, dtype=torch.uint8, device=out.device).set_(out.untyped_storage())
    memory_before, out_before = memory.clone(), out.clone()
    soil(out.device, scratch_bytes)
    _, kernel = run_forced(call, plan)
    result = out.clone(memory_format=torch.contiguous_format)
    out.copy_(out_before)
    return result, kernel, (memory != memory_before).any()


def try_case(seed, number, device, only=None, locate=False):
    """With `locate`, waits for the device and says what is wrong."""
    random = Random(f"{seed} {number}")
    torch.manual_seed(random.getrandbits(63))
    call, invariant = random_call(random, device, only), random.randrange(16) == 0
    description = f"case {number}{', batch-invariant' * invariant}, {call}"
    try:
        with torch_gemm.batch_invariant(invariant):
            result, kernel, strays = run_guarded(call, random_plan(random, call))
    except (ValueError, RuntimeError) as error:
        fault = f"raises {str(error).splitlines()[0]}"
        return Trial(f"{description}: {fault}", None, torch.ones((), dtype=bool, device=device))

    expected = call.expected
    is_alike = is_well_formed(result, expected.shape, expected.dtype)
    wrong = strays | (differs(result, expected, None).any() if is_alike else True)
    description += f"; kernel {kernel}"
    if locate:
        fault = (
            "writes outside the result" if strays else mismatch(result, expected, expected.dtype)
        )
        description += f": {fault or 'was wrong once, but not when run again'}"
    return Trial(description, kernel and kernel.partition("+")[0], wrong)


def try_cases(seed, device, numbers, only=None):
    """The failures, and how often each variant was forced."""
    try:
        trials = [try_case(seed, number, device, only) for number in numbers]
        wrong = torch.stack([trial.wrong for trial in trials]).tolist()
    except RuntimeError as error:
        # A fault of the device shows at some later call, and leaves this process without a GPU.
        raise RuntimeError(f"in one of the cases {numbers[0]} to {numbers[-1]}: {error}") from error
    failing = [number for number, is_wrong in zip(numbers, wrong, strict=True) if is_wrong]
    failures = [try_case(seed, number, device, only, locate=True).description for number in failing]
    return failures, collections.Counter(trial.variant for trial in trials)


def start_worker(device):
    torch.set_num_threads(1)
    torch_gemm._routing._cpu_too = device == "cpu"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m tests.kernels.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000, help="(default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other cases")
    kinds = [kind.__name__ for kind in KINDS]
    parser.add_argument("--only", nargs="+", choices=kinds, help="draw only these kinds of call")
    parser.add_argument("--workers", type=int, default=min(8, os.cpu_count() or 1))
    arguments = parser.parse_args(argv)
    if min(arguments.cases, arguments.workers) < 1:
        parser.error("--cases and --workers must be at least 1")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        print("No CUDA GPU was found: the cases run on CPU tensors, and no kernel is checked.")
    numbers = range(arguments.first, arguments.first + arguments.cases)
    groups = [numbers[i : i + CASES_AT_ONCE] for i in range(0, len(numbers), CASES_AT_ONCE)]
    failed, forced = 0, collections.Counter()
    try_group = partial(try_cases, arguments.seed, device, only=arguments.only)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.workers, context, start_worker, (device,)) as pool:
        for failures, variants in pool.map(try_group, groups):
            failed, forced = failed + len(failures), forced + variants
            for failure in failures:
                print(failure, flush=True)
            if forced.total() % 10_000 == 0:
                print(f"{forced.total()} cases so far", flush=True)

    print(f"{failed} of {forced.total()} cases fail on {device}.")
    if rarest := sorted((forced[name], name) for name in VARIANTS if forced[name]):
        print(f"{len(rarest)} variants were forced; {rarest[0][1]} least, {rarest[0][0]} times.")
    # A quantised call forces its own kernel, which is not counted.
    uncounted = LAYER_VARIANTS | DECODING_VARIANTS
    never = [name for name in VARIANTS if not forced[name] and name not in uncounted]
    if rarest and never and not arguments.only:
        print("Never forced:", *never)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
