"""Products under pressure: from many threads, beside a kernel that holds SMs, with memory nearly
full, and after calls that were refused. None may hang, go wrong or leave memory behind.
"""

import ctypes
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_gemm

from . import progress
from .checker import Checker, describe_case, mismatch
from .operands import exact_product, pair
from .plans import each_gpu_family, each_step_kind, each_variant_and_kind, multiply, step_kinds

#: Between them, plans that pack, split into terms or bytes, split K, stream, and do none of that.
PRODUCTS = (
    ((264, 392, 200), torch.bfloat16),
    ((519, 521, 515), torch.float16),
    ((16, 128, 8192), torch.bfloat16),
    ((2, 1032, 1024), torch.bfloat16),
    ((640, 768, 704), torch.float32),
    ((384, 520, 392), torch.int32),
    ((136, 200, 264), torch.complex128),
    ((500, 4, 4, 4), torch.float32),
)
THREADS = 8


def with_expected(products, device):
    operands = [pair(shape, dtype, device) for shape, dtype in products]
    return [(a, b, exact_product(a, b)) for a, b in operands]


def allocated_bytes(device):
    gc.collect()
    return torch.cuda.memory_allocated() if device == "cuda" else 0


def test_eight_threads_on_eight_streams(device):
    on_gpu = device == "cuda"
    # Each thread has data of its own, so a result or a scratch block that two share is noticed.
    work = [with_expected(PRODUCTS, device) for _ in range(THREADS)]
    streams = [torch.cuda.Stream() if on_gpu else None for _ in range(THREADS)]
    all_ready = threading.Barrier(THREADS)

    def count_wrong(thread):
        with torch.cuda.stream(streams[thread]):
            wrong = torch.zeros((), dtype=torch.int64, device=device)
            all_ready.wait(60)
            if on_gpu:
                torch.cuda._sleep(50_000_000)  # The kernels overlap only if they have queued up.
            for turn in range(200 if on_gpu else len(PRODUCTS)):
                a, b, expected = work[thread][(thread + turn) % len(PRODUCTS)]
                wrong += (multiply(a, b, None) != expected).sum()
            return int(wrong)

    if on_gpu:
        torch.cuda.synchronize()
    held = allocated_bytes(device)
    for _ in range(3 if on_gpu else 1):
        progress.announce("eight threads")
        with ThreadPoolExecutor(THREADS) as pool:
            assert list(pool.map(count_wrong, range(THREADS))) == [0] * THREADS
        assert allocated_bytes(device) == held


def test_after_refused_calls(device):
    (a, b, expected), (ints, other_ints, _) = with_expected(PRODUCTS[1::4], device)
    huge = a[:1, :1].expand(2**24, 1)
    refusals = [
        (RuntimeError, lambda: torch_gemm.mm(a, a)),
        (RuntimeError, lambda: torch_gemm.mm(a, b.float())),
        (RuntimeError, lambda: torch_gemm.matmul(a[:, :515], b[:515, :515], out=a)),
        (ValueError, lambda: torch_gemm.mm(a, b, kernel="fastest")),
        (RuntimeError, lambda: torch_gemm.mm(huge, huge.T)),  # No memory holds the result.
    ]
    if device == "cuda":
        refusals.append((ValueError, lambda: torch_gemm.mm(ints, other_ints, kernel="wmma")))
    held = allocated_bytes(device)
    for error, refused in 3 * refusals:
        with pytest.raises(error):
            refused()
        assert mismatch(torch_gemm.mm(a, b), expected, a.dtype) is None
    assert allocated_bytes(device) == held


#: Each block keeps an SM's shared memory until `state[RELEASED]` is set, or its time is up.
HOG = """
extern "C" __global__ void hog(volatile int* state, int milliseconds) {
  const long long end = clock64() + milliseconds * 2000000LL;
  atomicAdd((int*)state, 1);
  while (state[1] == 0 && clock64() < end) __nanosleep(1000);
  if (state[1] == 0) state[2] = 1;
}
"""
STARTED, RELEASED, GAVE_UP = range(3)


@pytest.fixture(scope="module")
def hold_most_sms():
    kernel = torch.cuda._compile_kernel(HOG, "hog")
    gpu = torch.cuda.get_device_properties()
    kernel.set_shared_memory_config(gpu.shared_memory_per_block_optin)
    blocks = gpu.multi_processor_count * 7 // 8

    def hold(milliseconds):
        state = torch.zeros(3, dtype=torch.int32, device="cuda")
        torch.cuda.synchronize()
        kernel(
            grid=(blocks, 1, 1),
            args=[state, milliseconds],
            shared_mem=gpu.shared_memory_per_block_optin,
            stream=torch.cuda.Stream(),
        )
        while state.tolist()[STARTED] < blocks:
            pass
        return state

    return hold


@each_gpu_family
def test_beside_a_kernel_that_holds_most_sms(device, family, hold_most_sms):
    """A cluster may have to wait for neighbouring SMs. Any other plan must do with those left."""
    shapes = (
        (2056, 2568, 264),
        (24, 1032, 4104),
        (2, 4104, 1032),
        (1032, 1032, 8),
        (3000, 8, 8, 8),
    )
    products = with_expected([(shape, torch.bfloat16) for shape in shapes], device)
    products += with_expected([((1032, 1544, 264), torch.float32)], device)
    with Checker(family) as checker:
        runs = {False: [], True: []}
        for a, b, expected in products:
            for plan in checker.plans(a, b, each_variant_and_kind):
                in_clusters = {"cluster", "multicast_a", "multicast_b"} & set(step_kinds(plan))
                runs[bool(in_clusters)].append((a, b, expected, plan.name))

        def run_all(calls):
            return [(multiply(a, b, name) != expected).any() for a, b, expected, name in calls]

        for may_wait, calls in runs.items():
            progress.announce(f"{len(calls)} plans beside a kernel that holds most SMs")
            # Loading a kernel or growing the allocator's cache could itself wait for the GPU.
            run_all(calls)
            torch.zeros(3, dtype=torch.int32, device=device)[RELEASED].fill_(1)
            state = hold_most_sms(200 if may_wait else 20_000)
            verdicts = run_all(calls)
            state[RELEASED].fill_(1)
            torch.cuda.synchronize()
            assert may_wait or not state[GAVE_UP], "a plan waited for the SMs that were held"
            for (a, b, _, name), wrong in zip(calls, verdicts, strict=True):
                checker.note(describe_case(a, b), name, "is wrong" if wrong else None)


@pytest.mark.gpu
@pytest.mark.skipif(
    "PYTEST_XDIST_WORKER" in os.environ,
    reason="it would take the other workers' memory: run this file with -n 0",
)
def test_with_memory_nearly_full():
    shapes = (((1031, 1033, 32771), torch.bfloat16), ((1024, 1024, 16384), torch.float32))
    products = with_expected((*shapes, *PRODUCTS), "cuda")
    spare_bytes = 2**26
    wanted = max(
        plan.scratch_bytes for plan in Checker(None).plans(*products[0][:2], each_step_kind)
    )
    assert wanted > 2 * spare_bytes
    held = allocated_bytes("cuda")

    torch.cuda.empty_cache()
    ballast = []
    while (excess := torch.cuda.mem_get_info()[0] - spare_bytes) >= 2**25:
        ballast.append(torch.empty(min(excess - 2**23, 2**32), dtype=torch.uint8, device="cuda"))
    try:
        results = [multiply(a, b, None).cpu() for a, b, _ in products]
    finally:
        ballast.clear()
    for result, (a, b, expected) in zip(results, products, strict=True):
        assert mismatch(result, expected.cpu(), a.dtype) is None, describe_case(a, b)
        assert mismatch(multiply(a, b, None), expected, a.dtype) is None, describe_case(a, b)
    assert allocated_bytes("cuda") == held


@pytest.mark.gpu
def test_a_green_context_is_kept_and_planned_for_by_itself():
    driver = ctypes.CDLL("libcuda.so.1")
    ((a, b, expected),) = with_expected(PRODUCTS[:1], "cuda")
    torch.cuda.synchronize()

    def current_context():
        context = ctypes.c_void_p()
        assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
        return context.value

    def estimate():
        large = a[:1, :1].expand(4096, 4096).contiguous()
        return torch_gemm.explain(large, large).candidates[0]

    def multiply_in_a_green_context():
        torch.cuda.set_device(a.device)
        green.set_context()
        try:
            own = current_context()
            result = torch_gemm.mm(a, b).cpu()
            assert current_context() == own
            times = [estimate()]
        finally:
            green.pop_context()
        return result.cuda(), *times, estimate()

    try:
        green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=a.device.index)
    except (AttributeError, RuntimeError) as error:
        pytest.skip(f"there are no green contexts here: {error}")
    with ThreadPoolExecutor(1) as pool:
        result, in_green, afterwards = pool.submit(multiply_in_a_green_context).result()
    assert mismatch(result, expected, a.dtype) is None
    assert afterwards == estimate()
    if afterwards.name.startswith("wgmma"):
        assert in_green.microseconds > 2 * afterwards.microseconds
