"""From a seed to a case."""

import warnings

from .builder import Builder
from .case import INPUT, defined_by, is_input, used_by
from .evaluate import Unjudgeable
from .families import FAMILIES, WEIGHTS


def propose(builder, weights):
    """Adds one family's statements, or nothing."""
    lines, tensors = len(builder.case.lines), list(builder.tensors)
    try:
        builder.rng.choices(FAMILIES, weights)[0](builder)
    except (Unjudgeable, ValueError):  # The latter is a recipe's, for indices into an empty axis.
        del builder.case.lines[lines:]
        builder.tensors = tensors
        return False
    return not all(map(is_input, builder.case.lines[lines:]))


def is_writable(builder, line):
    """Whether the line is an input that no two elements share memory in."""
    found = INPUT.fullmatch(line)
    if not found or not found[4]:
        return bool(found)
    strides = found[4][1:-1].split(", ")
    return "0" not in strides and len(set(strides)) == len(strides)


def add_outputs(builder):
    lines = builder.case.lines
    used = {name for line in lines for name in used_by(line)}
    results = [name for line in lines if not is_input(line) for name in defined_by(line)]
    results = [name for name in results if name in builder.tensors]
    outputs = [name for name in results if builder.chance(0.12 if name in used else 0.85)]
    if builder.chance(0.04):
        outputs.append(builder.rng.choice(builder.tensors))  # Perhaps an input, or one twice.
    writable = [defined_by(line)[0] for line in lines if is_writable(builder, line)]
    for name in outputs or results[-1:]:
        shape, layout = builder.shape(name), ""
        targets = [
            x
            for x in writable
            if (builder.shape(x), builder.dtype(x)) == (shape, builder.dtype(name))
        ]
        if targets and builder.chance(0.3):
            target = builder.rng.choice(targets)
            writable.remove(target)
            layout = f" updates {target}"
        elif shape and builder.chance(0.2):
            layout = f" strides {builder.strides(shape)}"
        lines.append(f"output {name}{layout}")


def generate(seed):
    """The case, and its run in PyTorch for each binding of its symbols."""
    builder = Builder(seed)
    wanted = builder.one_of(1, 2, 3, 3, 4, 4, 5, 6, 8, 30 if builder.chance(0.15) else 12)
    # Faults hide where a few families meet again and again, so most seeds favour some.
    favour = builder.one_of(1, 30, 30)
    weights = [weight * (favour if builder.chance(0.15) else 1) for weight in WEIGHTS]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while wanted:
            wanted -= propose(builder, weights)
    add_outputs(builder)
    return builder.case.pruned(), builder.runs
