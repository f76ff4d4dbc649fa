"""The manual's examples run as printed, its commands parse and its links lead somewhere.

test_cpp.py builds the C++ examples.
"""

import argparse
import importlib
import re
import subprocess
from pathlib import Path

import pytest
import torch

import torch_gemm
from benchmarks import headline
from benchmarks.shapes import select_shapes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)


def run_example(example, device):
    if device == "cpu":
        # Rows keep their bits on a GPU only, so there the CPU gets sums too short to reorder.
        for text, smaller in (('"cuda"', '"cpu"'), ("50257", "257"), ("2048, 2048", "2, 2")):
            example = example.replace(text, smaller)
    names = {}
    try:
        exec(example, names)
    finally:
        torch_gemm.disable()
    return names


@pytest.mark.parametrize(
    "example",
    [pytest.param(text, id=page.name) for page in PAGES for text in examples(page)],
)
def test_example_runs(example, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # An example may write a file.
    assert run_example(example, device)["torch_gemm"] is torch_gemm


def test_the_readmes_example_is_right(device):
    (example,) = examples(PAGES[0])
    names = run_example(example, device)
    x, w = names["x"].detach().double(), names["w"].detach().double()
    torch.testing.assert_close(names["y"].double(), x @ w.T, rtol=2**-7, atol=1e-3)
    torch.testing.assert_close(
        names["w"].grad.double(), x.sum(0).expand_as(w), rtol=2**-7, atol=1e-3
    )


def commands(page):
    """The modules that the page runs, each with its arguments as a shell would pass them."""
    for module, line in re.findall(
        r"python -m ((?:benchmarks|tests|torch_gemm)[\w.]*)([^`#\n]*)", page.read_text()
    ):
        words = line.replace("<shape>", "8x8x8")
        script = f"dtype=tf32; like=tiny; for word in {words}; do echo $word; done"
        yield module, subprocess.check_output(["bash", "-fc", script], text=True).split()


class Parsed(Exception):
    """Ends a command once it has understood its arguments."""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python -m" in page.read_text()], ids=lambda page: page.name
)
def test_commands_parse(page, monkeypatch):
    def stop_after(parse):
        def parse_and_stop(parser, *arguments):
            raise Parsed(parse(parser, *arguments))

        return parse_and_stop

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(
            argparse.ArgumentParser, method, stop_after(getattr(argparse.ArgumentParser, method))
        )
    found = list(commands(page))
    assert found
    for name, words in found:
        module = importlib.import_module(name)
        if hasattr(module, "__path__"):
            module = importlib.import_module(f"{name}.__main__")
        with pytest.raises(Parsed) as parsed:
            module.main(words)
        select_shapes(getattr(parsed.value.args[0], "shapes", []), None, shrink=False)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readmes_figures_are_those_of_its_chart(tmp_path):
    steps = headline.read_steps((ROOT / "docs" / "performance.md").read_text())
    quoted = re.findall(r"`torch_gemm\.(.+?)`\].* \*\*([\d.]+)×", PAGES[0].read_text())
    assert len(quoted) == 4
    assert {(call, float(ratio)) for call, ratio in quoted} <= {(s[0], s[2]) for s in steps}
    headline.main([str(tmp_path / "chart.png")])
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*torch_gemm.__all__, *torch_gemm.nn.__all__, *torch_gemm.optim.__all__]
    assert [name for name in names if not re.search(rf"(`|\.|`with ){name}\b", manual)] == []
