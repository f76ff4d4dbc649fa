"""Reading and writing the file. The sample must never change; its times are made up."""

import json
import multiprocessing
import os
from pathlib import Path

import pytest
import torch

import torch_gemm
from torch_gemm import _tuning_file
from torch_gemm._tuning_file import Entry, Gpu, Product

from .files import CPU, PLAN, entries_of, entry, fate, linear, write

SAMPLE = Path(__file__).parent / "data" / "format_1.json"
H100 = Gpu("NVIDIA H100 80GB HBM3", 132, "sm_90")


def reordered(text):
    document = json.loads(text)
    document["entries"].reverse()
    return json.dumps(document, sort_keys=True, indent="\t")


SAVED_AGAIN = {
    "as_it_is": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "utf_16": lambda text: text.encode("utf-16"),
    "reordered": lambda text: reordered(text).encode(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_the_sample_of_format_1_routes(path, form, monkeypatch):
    monkeypatch.setattr(_tuning_file, "visible_gpus", lambda cpu_too: {-1: H100})
    path.write_bytes(SAVED_AGAIN[form](SAMPLE.read_text()))
    torch_gemm.enable(tuning=path)
    bias = torch.ones(32, dtype=torch.bfloat16)
    assert fate(torch.addmm, bias, *linear(dtype=torch.bfloat16)) == ("naive_256+plain", True)
    batch = (torch.ones(sizes, dtype=torch.float16) for sizes in [(3, 16, 64), (3, 64, 33)])
    assert fate(torch.bmm, *batch) == (None, True)
    gradient = torch.ones(512, 32).T, torch.ones(512, 48)
    assert fate(torch.mm, *gradient) == ("tiled_32x32+split2", True)
    assert fate(torch.mm, *linear(dtype=torch.int32)) == ("tiled_32x32+plain", True)
    assert fate(torch.mv, torch.ones(32, 48), torch.ones(48)) == (None, True)


def test_the_sample_is_what_would_be_written(path):
    _tuning_file.add_entries(path, H100, _tuning_file.read(SAMPLE).entries)
    versions = {"torch_gemm": torch_gemm.__version__, "torch": torch.__version__}
    assert json.loads(path.read_text()) == json.loads(SAMPLE.read_text()) | versions


def with_entry(**changes):
    return json.dumps({"format": 1, "gpu": CPU, "entries": [entry(), entry() | changes]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAMPLE.read_text()[:300], "line 7"),
        ("[" * 100_000, "recursion|Expecting value"),
        (" " * (9 << 20), "larger than 8 MiB"),
        ("[]", 'has no "format"'),
        ('{"format": 2}', "its format is 2"),
        ('{"format": 1, "entries": {}}', '"entries" in the file must be a list'),
        ('{"format": 1, "entries": [1], "gpu": {"name": "x"}}', '"gpu" has no "sms"'),
        (json.dumps({"format": 1, "entries": [1], "gpu": CPU}), "entry 1 has no"),
        (with_entry(m=0), '"m" in entry 2 must be a whole number'),
        (with_entry(k=2**63), '"k" in entry 2'),
        (with_entry(n=True), "not true"),
        (with_entry(choice=None), '"choice" in entry 2 must be text'),
        (with_entry(choice="\ud800"), '"choice" in entry 2 must be text'),
        (with_entry(microseconds=float("nan")), "must be a time, not NaN"),
        (with_entry(product="mm half nt"), 'unknown word "half"'),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_names_its_fault(path, text, cause):
    path.write_text(text)
    with pytest.raises(ValueError, match=f"plans.json cannot be read.*({cause})"):
        torch_gemm.enable(tuning=path)
    assert not torch_gemm.is_enabled()
    with pytest.raises(ValueError, match=cause), torch_gemm.tuning(path):
        pytest.fail("the step was run")
    assert path.read_text() == text


def test_an_empty_file_can_be_tuned_into_but_not_routed_by(path, clock):
    path.touch()
    with pytest.raises(ValueError, match="it is empty"):
        torch_gemm.enable(tuning=path)
    with torch_gemm.tuning(path):
        torch.mm(*linear())
    assert len(entries_of(path)) == 1


def test_a_wrong_path_raises(path):
    with pytest.raises(FileNotFoundError):
        torch_gemm.enable(tuning=path)
    with pytest.raises(TypeError, match="path of a tuning file"):
        torch_gemm.enable(tuning=True)
    with pytest.raises(FileNotFoundError, match="no folder"), torch_gemm.tuning(path / "in.json"):
        pytest.fail("the step was run")


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (os.mkfifo, ValueError, "not a regular file"),
        (os.mkdir, ValueError, "not a regular file"),
        (lambda path: write(path, entry()).chmod(0o444), PermissionError, "read-only"),
    ],
    ids=["pipe", "folder", "read_only"],
)
def test_what_may_not_be_replaced_is_refused(path, make, error, cause):
    make(path)
    with pytest.raises(error, match=cause), torch_gemm.tuning(path):
        pytest.fail("the step was run")
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_the_file_and_no_draft(path, monkeypatch):
    def fsync(descriptor):
        raise OSError("No space left on device")

    before = write(path, entry()).read_bytes()
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        _tuning_file.add_entries(path, Gpu(**CPU), _tuning_file.read(SAMPLE).entries)
    assert path.read_bytes() == before and not list(path.parent.glob("*draft"))


def test_a_file_without_entries_still_belongs_to_its_gpu(path, clock):
    before = write(path, gpu=H100._asdict()).read_bytes()
    with pytest.warns(UserWarning, match="neither used"), torch_gemm.tuning(path):
        torch.mm(*linear())
    assert path.read_bytes() == before


@pytest.mark.parametrize("other", [{"name": "T4"}, {"sms": 2}, {"code": "compute_80"}])
def test_a_file_for_another_gpu_warns_once_and_is_left_alone(path, other, clock):
    before = write(path, entry(), gpu=CPU | other).read_bytes()
    with pytest.warns(UserWarning, match="neither used nor changed") as warned:
        torch_gemm.enable(tuning=path)
        assert fate(torch.mm, *linear()) == (None, False)
    assert [warning.filename for warning in warned] == [__file__]
    with pytest.warns(UserWarning, match="neither used") as warned, torch_gemm.tuning(path):
        torch.mm(*linear(m=8))
    assert [warning.filename for warning in warned] == [__file__]
    assert path.read_bytes() == before and not clock.timed


@pytest.mark.filterwarnings("error")
def test_a_file_serves_only_the_gpus_that_it_names(path, monkeypatch):
    monkeypatch.setattr(_tuning_file, "visible_gpus", lambda _: {-1: Gpu(**CPU), 0: H100})
    torch_gemm.enable(tuning=write(path, entry(), gpu=H100._asdict()))
    assert fate(torch.mm, *linear()) == (None, False)


def test_a_lost_plan_warns_once_and_is_kept(path, clock):
    lost = [entry("wgmma_1x1+plain"), entry("tiled_64x64+teleport", m=512)]
    write(path, *lost, entry(m=80))
    with (
        pytest.warns(UserWarning, match="does not have") as warned,
        torch_gemm.enabled(tuning=path),
    ):
        assert fate(torch.mm, *linear()) == (None, False)
        assert fate(torch.mm, *linear(m=80)) == (PLAN, True)
    assert [warning.filename for warning in warned] == [__file__]
    with pytest.warns(UserWarning, match="does not have"), torch_gemm.tuning(path):
        torch.mm(*linear()), torch.mm(*linear(m=8))
    choices = [each["choice"] for each in entries_of(path)]
    assert choices[1:] == [lost[0]["choice"], PLAN, lost[1]["choice"]]


def add_one_by_one(path, rank):
    for m in range(1, 26):
        entries = {Product("mm float32 nt", 1, m, rank, 8): Entry(PLAN, 1.0, 2.0)}
        _tuning_file.add_entries(path, H100, entries)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ranks_lose_no_entries_and_a_reader_sees_no_half(path):
    add_one_by_one(path, 1)
    path.chmod(0o664)
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=add_one_by_one, args=(path, rank)) for rank in (2, 3, 4)]
    for rank in ranks:
        rank.start()
    while any(rank.is_alive() for rank in ranks):
        assert entries_of(path)
    assert len(entries_of(path)) == 100 and path.stat().st_mode & 0o777 == 0o664


def test_a_file_does_not_grow_too_large_to_read(path, monkeypatch):
    before = write(path, entry()).read_bytes()
    monkeypatch.setattr(_tuning_file, "MAX_BYTES", len(before))
    with pytest.raises(ValueError, match="would grow"):
        _tuning_file.add_entries(path, Gpu(**CPU), _tuning_file.read(write(path, entry())).entries)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("capability", "architectures", "code"),
    [
        (90, "75-real 80-real 90-real 90-virtual", "sm_90"),
        (89, "75-real 80-real 90-real", "sm_80"),
        (90, "80-virtual", "compute_80"),
        (120, "80-real 80-virtual 90-real 90-virtual", "compute_90"),
        (90, "80-real", "no"),
        (75, "", "no"),
    ],
)
def test_the_build_is_part_of_a_gpus_identity(capability, architectures, code):
    assert _tuning_file.code_for(capability, architectures.split()) == code
