"""Each way that the scheduler has of running a loop, at sizes that bring it out, against NumPy."""

import platform

import numpy as np
import pytest

import kiln

TARGETS = [None, "x86-64"] if platform.machine() == "x86_64" else [None]
DTYPES = {"u8": np.uint8, "i16": np.int16, "f16": np.float16, "f32": np.float32, "i64": np.int64}


def integers(shape, dtype=np.float32):
    """Small whole numbers, so that every order of a sum gives the same result."""
    return np.random.default_rng(1).integers(0, 8, shape).astype(dtype)


def declared(**inputs):
    names = {dtype: name for name, dtype in DTYPES.items()}
    return "".join(f"input {k}: {names[v.dtype.type]}{list(v.shape)}\n" for k, v in inputs.items())


def check(inputs, expected, target, header=None):
    """`expected` maps each output's expression to its value."""
    lines = [f"y{i} = {expression}\noutput y{i}\n" for i, expression in enumerate(expected)]
    program = kiln.compile((header or declared(**inputs)) + "".join(lines), target=target)
    for got, (expression, value) in zip(program(**inputs), expected.items(), strict=True):
        np.testing.assert_array_equal(got, value, err_msg=expression)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES.values())
def test_interleaved_transposed_and_reversed_memory(dtype, target):
    inputs, expected = {}, {}
    for width in (2, 3, 4, 6, 70):
        x = inputs[f"x{width}"] = integers((1037, width), dtype)
        p = inputs[f"p{width}"] = integers((width, 1037), dtype)
        expected[f"add(transpose(x{width}, 0, 1), 1)"] = x.T + 1
        expected[f"transpose(p{width}, 0, 1)"] = p.T
    expected["flip(p3, [1])"] = inputs["p3"][:, ::-1]
    expected["slice(x70, 1, 2, 66)"] = inputs["x70"][:, 2:66]
    check(inputs, expected, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(70001, 3), (3001, 6), (2503, 77), (3, 70001), (9, 301, 35)])
def test_reductions_along_each_axis(shape, target):
    x = integers(shape)
    expected = {"sum(x)": x.sum()}
    for axis in range(x.ndim):
        expected[f"sum(x, [{axis}])"] = x.sum(axis)
        expected[f"argmax(x, {axis})"] = x.argmax(axis)
        expected[f"sub(x, amax(x, [{axis}], true))"] = x - x.max(axis, keepdims=True)
    check({"x": x}, expected, target)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (70001, 2), (2, 70001), (300, 301)])
def test_symbolic_sizes_take_any_value(shape):
    x = integers(shape)
    expected = {
        "sum(x)": x.sum(),
        "sum(x, [0])": x.sum(0),
        "sub(x, sum(x, [1], true))": x - x.sum(1, keepdims=True),
        "transpose(x, 0, 1)": x.T,
        "cat([x, neg(x), x], 1)": np.concatenate([x, -x, x], 1),
    }
    check({"x": x}, expected, None, header="input x: f32[rows, columns]\n")


def test_an_index_computed_from_data_is_checked_in_every_lane():
    x, table = integers(1003), np.arange(9, dtype=np.float32) ** 2
    body = "y = index(table, [add(cast(x, i64), 1)])\noutput y"
    program = kiln.compile(declared(x=x, table=table) + body)
    np.testing.assert_array_equal(program(x, table), table[x.astype(int) + 1])
    for place in (0, 501, 1002):
        wrong = x.copy()
        wrong[place] = 8
        with pytest.raises(kiln.DataError, match="index 9"):
            program(wrong, table)


@pytest.mark.parametrize("text", ["input x: f32[1, n]", "input x: f32[rows, 30000000]"])
def test_a_long_sum_does_not_drift(text):
    x = np.full((1, 30_000_000), 0.3, np.float32)
    total = kiln.compile(text + "\ny = sum(x, [1])\noutput y")(x)
    np.testing.assert_allclose(total, x.sum(1, dtype=np.float64), rtol=2e-6)
