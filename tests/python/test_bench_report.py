"""The benchmark's report, written from made-up results into a copy of the performance page."""

import importlib
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"
MACHINE = {"cpu": "A <CPU>", "threads": 2, "target": "avx2", "versions": ["Kiln 1"]}
LIMITS = {"gflops": {"f32": 100}, "bandwidth": [{"bytes": 2**20, "gb_per_second": 50}]}


def workload(eager, inductor, kiln, tasks=64, **others):
    microseconds = {"eager": eager, "inductor": inductor, "kiln": kiln, **others}
    return {
        "seconds": {route: 1e-6 * each for route, each in microseconds.items()},
        "work": {"flops": 0, "bytes": 250_000},
        "least_seconds": {"peak": 0, "bandwidth": 5e-6},
        "long_kernels": [{"seconds": 0.002, "tasks": tasks}],
    }


def first_step(cold, warm):
    return {"cold": cold, "warm": warm}


FIGURES = {
    "workloads": {
        "limits": LIMITS,
        "rows": {
            "fused/a": workload(80, 100, 10, xla=30),
            "fused/b": workload(90, 20, 40, tasks=3),
            "step/c": {"failure": "wrong"},
        },
    },
    "startup": {
        "rows": {
            "step/c": {
                "aot_eager": first_step(1.2, 1),
                "inductor": first_step(11, 0.6),
                "kiln": first_step(1.5, 0.4),
            }
        }
    },
    "growth": {
        "rows": {
            "deep/500": {"seconds": 1, "peak_bytes": 5e7},
            "deep/5000": {"seconds": 11, "peak_bytes": 1e8},
            "deep/50000": {"failure": "too slow"},
        }
    },
    "threads": {"rows": {"product": {"one": 0.09, "two": 0.05}}, "peak_ratio": 2},
    "call": {"seconds": {"a call": 4e-7}},
}
STORED = {name: {"machine": MACHINE, **figures} for name, figures in FIGURES.items()}


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    return importlib.import_module("report")


@pytest.fixture
def page(tmp_path):
    return Path(shutil.copy(PAGE, tmp_path))


@pytest.mark.parametrize(
    "expected",
    [
        "A <CPU>, 2 threads, target `avx2`; Kiln 1.",
        "| **workloads** | 2 | **2.00x** | 4.24x | 2.24x | 3.00x (1) | 0.50x `fused/b` |",
        "| `fused/a` | 80.0 | 100 | 30.0 | 10.0 | 8.00x | 250 KB |  | 50% of bandwidth |",
        "| `step/c` | **failed: wrong** |",
        "**Failed, and not in the means:** `step/c` (workloads).",
        "compiles **20.0x** as fast as Inductor. Its warm first step is 1.50x as fast.",
        "| deep, 5,000 nodes | 11.0 | 100 MB | 11.0x | 2.0x |",
        "| deep, 50,000 nodes | **failed: too slow** |",
        "| product | 90.0 | 50.0 | 1.80x |",
        "| fused/b | 1 | 3 | 2.00 |",
        "| a call | 400 |",
        "<!-- bench: models -->\n\nNot measured.",
    ],
)
def test_figures(report, page, expected):
    report.write(page, STORED)
    assert expected in page.read_text()


def test_chart_has_a_dot_for_each_workload_that_was_timed(report, page):
    report.write(page, STORED)
    dots = ElementTree.parse(page.with_suffix(".svg")).findall("{*}circle/{*}title")
    assert [dot.text for dot in dots] == ["fused/a: 8.00x", "fused/b: 0.50x"]


def test_page_holds_the_stored_results_and_keeps_its_prose(report, page):
    report.write(page, STORED)
    report.write(page, importlib.import_module("results").load(ROOT / "tests/bench/results.json"))
    assert page.read_text() == PAGE.read_text(), "run `make bench BENCH_FLAGS=--report`"


def test_lost_marker_is_an_error(report, page):
    page.write_text(page.read_text().replace("<!-- bench: growth -->", ""))
    with pytest.raises(ValueError, match="growth"):
        report.write(page, STORED)
