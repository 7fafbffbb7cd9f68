"""A test case: graph text, one statement a line, with its sizes and data in comments.

# n1 = 3, 17                        the symbol's value in each run
input v1: f32[n1, 4]  # normal(7)   a recipe of data.py
scalar v2: f64  # 0.5
v3 = mul(v1, v2)
output v3 strides [1, n1]
"""

import re
from dataclasses import dataclass, field

NAME = re.compile(r"\b[vn]\d+\w*")
SIZES = re.compile(r"# (n\w+) = (.*)")
INPUT = re.compile(r"input (\w+): (\w+)(\[.*?\])(?: strides (\[.*?\]))?  # (.*)")
SCALAR = re.compile(r"scalar (\w+): (\w+)  # (.*)")
OUTPUT = re.compile(r"output (\w+)(?: strides (\[.*?\]))?(?: updates (\w+))?")


def is_input(line):
    return line.startswith(("input ", "scalar "))


def is_output(line):
    return line.startswith("output ")


def defined_by(line):
    if is_output(line):
        return []
    return NAME.findall(re.split("[:=]", line)[0])


def used_by(line):
    return [name for name in NAME.findall(line) if name not in defined_by(line)]


@dataclass
class Case:
    sizes: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)

    @classmethod
    def parse(cls, text):
        case = cls()
        for line in text.splitlines():
            if found := SIZES.fullmatch(line):
                case.sizes[found[1]] = tuple(int(size) for size in found[2].split(","))
            elif line and not line.startswith(("#", "size ")):
                case.lines.append(line)
        return case

    @property
    def runs(self):
        return max(map(len, self.sizes.values()), default=1)

    def binding(self, run):
        return {name: values[run % len(values)] for name, values in self.sizes.items()}

    def pruned(self):
        """Without what no output needs."""
        needed, kept = set(), []
        for line in reversed(self.lines):
            if is_output(line) or needed.intersection(defined_by(line)):
                needed.update(used_by(line))
                kept.append(line)
        sizes = {name: values for name, values in self.sizes.items() if name in needed}
        return Case(sizes, kept[::-1])

    def size_inputs(self):
        """The symbols that no input has as a whole size."""
        shapes = [found[3] for found in map(INPUT.fullmatch, self.lines) if found]
        whole = {size.strip() for shape in shapes for size in shape[1:-1].split(",")}
        return [name for name in self.sizes if name not in whole]

    def __str__(self):
        sizes = [f"# {name} = {', '.join(map(str, row))}" for name, row in self.sizes.items()]
        declared = [f"size {name}" for name in self.size_inputs()]
        lines = sorted(self.lines, key=lambda line: not is_input(line))
        return "\n".join(sizes + declared + lines) + "\n"


def tag_of(position):
    return f"_{position}"


def packed(cases):
    """One graph that holds all the cases side by side, so that they share a run of `cc`."""
    whole = Case()
    for position, case in enumerate(cases):
        tag = tag_of(position)
        whole.sizes |= {name + tag: values for name, values in case.sizes.items()}
        whole.lines += [NAME.sub(rf"\g<0>{tag}", line) for line in case.lines]
    return whole
