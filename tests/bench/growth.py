"""The section on how a compile's time and memory grow with the graph."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

NODE_COUNTS = (500, 5_000, 50_000)
TIMEOUT_SECONDS = 120
UNARY = ("abs", "neg", "relu", "sigmoid", "tanh")
BINARY = ("add", "sub", "mul", "maximum", "minimum")


class Graph:
    """Operators and constants are random, so that few kernels repeat."""

    def __init__(self):
        self.chance = random.Random(0)
        self.nodes = []

    def add(self, call):
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {call}")
        return name

    def join(self, left, right):
        return self.add(f"{self.chance.choice(BINARY)}({left}, {right})")

    def follow(self, value):
        roll = self.chance.random()
        if roll < 0.02:
            return self.join(value, self.add(f"mean({value}, dim=[-1], keepdim=true)"))
        if roll < 0.3:
            return self.add(f"{self.chance.choice(UNARY)}({value})")
        if roll < 0.6:
            return self.join(value, "y")
        return self.add(f"{self.chance.choice(('add', 'mul'))}({value}, {self.chance.random()})")

    def text(self, outputs):
        inputs = ["input x: f32[64, 256]", "input y: f32[64, 256]"]
        return "\n".join([*inputs, *self.nodes, f"output {', '.join(outputs)}", ""])


def deep(count):
    graph, value = Graph(), "x"
    while len(graph.nodes) < count:
        value = graph.follow(value)
    return graph.text([value])


def wide(count):
    graph, outputs = Graph(), []
    while len(graph.nodes) < count:
        value = "x"
        for _ in range(10):
            value = graph.follow(value)
        outputs.append(value)
    return graph.text(outputs)


def diamonds(count):
    graph, value = Graph(), "x"
    while len(graph.nodes) < count:
        value = graph.join(graph.follow(value), graph.follow(value))
    return graph.text([value])


def measure(options):
    rows = {}
    # Small graphs first, since a child's peak memory starts at that of this process.
    for count in NODE_COUNTS:
        for shape in (deep, wide, diamonds):
            name = f"{shape.__name__}/{count}"
            if options.only in name:
                rows[name] = cold_compile(shape(count))
                print(name, rows[name], flush=True)
    return {"rows": rows}


def cold_compile(text):
    """With a daemon of its own, whose resource usage covers its lowering and `cc` processes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        socket = folder / "socket"
        command = ["kilnd", "--listen", f"unix:{socket}", "--cache", folder / "cache"]
        daemon = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            while not socket.exists() and daemon.poll() is None:
                time.sleep(0.01)
            compile_file(folder, socket, deep(1))  # It builds the units that all graphs share.
            seconds = compile_file(folder, socket, text)
        except subprocess.CalledProcessError as error:
            return {"failure": error.stderr.strip().splitlines()[0]}
        finally:
            daemon.terminate()
            if daemon.returncode is None:
                _, daemon.returncode, usage = os.wait4(daemon.pid, 0)
    return {"seconds": seconds, "peak_bytes": 1024 * usage.ru_maxrss}


def compile_file(folder, socket, text):
    (folder / "graph.kiln").write_text(text)
    command = ["kiln", "compile", "graph.kiln", "-o", "graph.so", "--server", f"unix:{socket}"]
    command += ["--timeout", str(TIMEOUT_SECONDS)]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return time.perf_counter() - start
