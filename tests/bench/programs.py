"""Sections that are programs of their own. They exit with 1 if they only miss a goal."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path


def products(options):
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        command = [sys.executable, Path(__file__).with_name("products.py"), "--json", figures]
        command += ["--machine-limits", options.build / "tests/bin/machine_limits"]
        subprocess.run(command, check=False)
        if not figures.exists():
            raise RuntimeError("products.py did not finish")
        return json.loads(figures.read_text())


def service(options):
    command = [options.build / "tests/bin/hits"]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode not in (0, 1) or not run.stdout:
        raise RuntimeError("hits did not finish")
    return {"markdown": run.stdout.strip()}
