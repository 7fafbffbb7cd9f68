"""The section on start-up: a workload's first step in a new process, with caches empty and full."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import steps
from workloads import WORKLOADS

NAMES = [
    "fused/bias_gelu",
    "fused/layer_norm_train",
    "step/mlp",
    "step/gpt",
    "step/recommender",
    "step/lstm",
]
BACKENDS = ("aot_eager", "inductor", "kiln")  # aot_eager traces, and compiles nothing.


def measure(options):
    rows = {}
    with tempfile.TemporaryDirectory() as probed:
        # Inductor's probes of the compiler are outside the clock, and slow, so they are made once.
        run_child(Path(probed), "inductor")
        for name in (name for name in NAMES if options.only in name):
            rows[name] = {backend: cold_and_warm(probed, backend, name) for backend in BACKENDS}
            print(name, rows[name], flush=True)
    return {"rows": rows}


def cold_and_warm(probed, backend, name):
    with tempfile.TemporaryDirectory() as caches:
        shutil.copytree(probed, caches, dirs_exist_ok=True)
        return {state: float(run_child(Path(caches), backend, name)) for state in ("cold", "warm")}


def run_child(caches, backend, *name):
    environment = os.environ | {
        "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
        "KILN_HOME": str(caches / "kiln"),
    }
    output = subprocess.check_output([sys.executable, __file__, backend, *name], env=environment)
    if backend == "kiln":
        subprocess.run(["kiln", "stop"], env=environment, check=True, stdout=subprocess.DEVNULL)
    return output


def main(backend, name=None):
    if backend == "inductor":
        steps.require_vectorised_inductor()
    if name is None:
        return
    trivial = steps.compiled(lambda x: (x @ x).sin().sum(), backend)
    steps.make_step(trivial, [torch.ones(3, 3, requires_grad=True)])()

    function, inputs = WORKLOADS[name]()
    step = steps.make_step(steps.compiled(function, backend), inputs)
    start = time.perf_counter()
    step()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
