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


@pytest.mark.parametrize(
    "shape", [(0, 5), (5, 0), (1, 1), (70001, 2), (2, 70001), (300, 301), (999, 20), (999, 21)]
)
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


def test_a_symbolic_size_less_a_large_number_is_scheduled_like_any_other():
    x = integers((700, 3, 700))
    z = x[600:, :, 600:]
    header = "input x: f32[n, 3, n]\nz = narrow(narrow(x, 0, 600, n - 600), 2, 600, n - 600)\n"
    expected = {"sum(z, [0])": z.sum(0), "sum(z, [2])": z.sum(2), "sum(z, [0, 1])": z.sum((0, 1))}
    check({"x": x}, expected, None, header)


COLUMN_SUMS = """
z = add(x, 1)
y = sub(z, sum(z, [1], true))
output y, sum(mul(z, g), [0]), add(amax(y, [0]), 2), any(gt(g, 6), [0]), sum(cast(g, i64), [0])
"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("declared_shape", "shape"),
    [(None, (1001, 77)), (None, (150, 2050)), *(("r, 270", (r, 270)) for r in [1, 333])],
)
def test_columns_are_summed_by_the_kernel_that_walks_the_rows(declared_shape, shape, target):
    x, g = integers(shape), integers(shape)[::-1].copy()
    sizes = declared_shape or f"{shape[0]}, {shape[1]}"
    text = f"input x: f32[{sizes}], g: f32[{sizes}]{COLUMN_SUMS}"
    y = x + 1 - (x + 1).sum(1, keepdims=True)
    expected = [y, ((x + 1) * g).sum(0), y.max(0) + 2, (g > 6).any(0), g.sum(0)]
    for got, value in zip(kiln.compile(text, target=target)(x, g), expected, strict=True):
        np.testing.assert_array_equal(got, value)
    assert "where(is_zero(i0 - begin0)" in kiln.explain(text, stage="schedule")


def rows_and_columns(seed):
    """A random program that mixes both kinds of reduction, and updates an input."""
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(300, 700)), 2 * int(rng.integers(120, 200)))
    inputs = {name: rng.integers(0, 8, shape).astype(np.float32) for name in "ab"}
    whole, every, lines = dict(inputs), dict(inputs), []
    for number in range(10):
        x, y = rng.choice(list(whole)), rng.choice(list(every))
        axis, half = int(rng.integers(2)), shape[1] // 2
        swapped = f"cat([slice({x}, 1, {half}, {2 * half}), slice({x}, 1, 0, {half})], 1)"
        product = whole[x] * every[y]
        choices = [
            (f"sum(mul({x}, {y}), [{axis}], true)", product.sum(axis, keepdims=True)),
            (f"amax({x}, [{axis}], true)", whole[x].max(axis, keepdims=True)),
            (f"add({x}, {y})", whole[x] + every[y]),
            (f"add({swapped}, {x})", np.roll(whole[x], half, 1) + whole[x]),
        ]
        text, value = choices[rng.choice(4, p=[0.4, 0.15, 0.38, 0.07])]
        lines.append(f"v{number} = remainder({text}, 11)")
        every[f"v{number}"] = value % 11
        if value.shape == shape:
            whole[f"v{number}"] = value % 11
    last = list(whole)[-1]
    outputs = {name: every[name] for name in list(every)[2:] if rng.random() < 0.6}
    lines += [f"output {name}" for name in outputs]
    lines += [f"new = add({last}, 1)", "output new updates a"]
    return "\n".join(lines), inputs, [*outputs.values(), whole[last] + 1]


@pytest.mark.parametrize("seed", range(12))
def test_reductions_of_rows_and_columns_in_any_order(seed):
    body, inputs, expected = rows_and_columns(seed)
    header = declared(**inputs)
    if seed % 3 == 0:
        header = header.replace(f"[{len(inputs['a'])},", "[rows,")
    for got, value in zip(kiln.compile(header + body)(**inputs), expected, strict=True):
        np.testing.assert_array_equal(got, value, err_msg=body)


@pytest.mark.parametrize("shape", [(70, 1100), (301, 90)])
def test_sums_of_operands_that_lie_across_each_other(shape):
    a, b = integers(shape), integers(shape[::-1])
    product = "mul(a, transpose(b, 0, 1))"
    expected = {
        f"sum({product}, [1])": (a * b.T).sum(1),
        f"amax({product}, [0])": (a * b.T).max(0),
        "sum(abs(sub(unsqueeze(slice(a, 1, 0, 20), 1), slice(b, 1, 0, 20))), [2])": abs(
            a[:, None, :20] - b[:, :20]
        ).sum(2),
    }
    check({"a": a, "b": b}, expected, None)


@pytest.mark.parametrize("length", [8_421_504, 8_421_505])
def test_sums_of_bytes_do_not_overflow(length):
    x = np.full(length, 255, np.uint8)
    check({"x": x}, {"sum(x)": 255 * length, "sum(gt(x, 0))": length}, None)


@pytest.mark.parametrize("name", DTYPES)
def test_thin_and_tiny_products_are_plain_sums(name):
    sides = [(1, 37, 1), (9, 1, 11), (1, 12, 7), (12, 9, 1), (50, 3, 3)]
    inputs, expected = {}, {}
    for i, (rows, inner, columns) in enumerate(sides):
        a = inputs[f"a{i}"] = integers((2, 151, rows, inner), DTYPES[name])
        b = inputs[f"b{i}"] = integers((151, inner, columns), DTYPES[name])
        expected[f"matmul(a{i}, b{i})"] = a @ b
    check(inputs, expected, None)
    text = f"{declared(**inputs)}output {', '.join(list(expected)[:4])}"
    assert "product" not in kiln.explain(text, stage="fuse")


@pytest.mark.parametrize("name", DTYPES)
def test_running_sums_of_short_rows(name):
    inputs = {f"x{width}": integers((203, width), DTYPES[name]) for width in (2, 3, 12, 24, 25)}
    expected = {f"cumsum({key}, 1, {name})": x.cumsum(1) for key, x in inputs.items()}
    check(inputs, expected, None)


def test_the_halves_of_a_rotation_share_their_loops():
    x = integers((301, 48))
    rotation = "add(x, cat([neg(slice(x, 1, 24, 48)), slice(x, 1, 0, 24)], 1))"
    text = f"{declared(x=x)}output {rotation}"
    expected = x + np.concatenate([-x[:, 24:], x[:, :24]], 1)
    np.testing.assert_array_equal(kiln.compile(text)(x), expected)
    assert kiln.explain(text, stage="schedule").count("loops:") == 1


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


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["u8", "i8", "i16"])
def test_narrow_integers_are_packed_without_changing_results(name, target):
    dtype = np.dtype({"u8": np.uint8, "i8": np.int8, "i16": np.int16}[name])
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(2).integers(limits.min, limits.max, (2, 301, 516), dtype, True)
    row, odd = b[:, :1].copy(), a[:3, :343].copy()
    header = f"input a: {name}[301, 516], b: {name}[301, 516], row: {name}[301, 1]\n"
    header += f"input odd: {name}[3, n]\n"
    groups = [
        {
            "where(gt(a, b), sub(a, b), mul(neg(b), row))": np.where(a > b, a - b, -b * row),
            "bitwise_right_shift(add(a, b), 3)": (a + b) >> 3,
            "minimum(bitwise_left_shift(a, 2), bitwise_not(b))": np.minimum(a << 2, ~b),
            "where(le(a, 100), 7, a)": np.where(a <= 100, 7, a),
            "mul(odd, 3)": odd * 3,
        },
        {
            "amax(a, [0])": a.max(0),
            "amin(b, [0])": b.min(0),
            "any(eq(odd, 5), [0])": (odd == 5).any(0),
            "logical_xor(ge(odd, 9), odd)": (odd >= 9) ^ (odd != 0),
            # This one needs a ninth bit.
            f"cast(bitwise_right_shift(mul(cast(row, i32), 2), 1), {name})": row,
        },
    ]
    for expected in groups:
        check({"a": a, "b": b, "row": row, "odd": odd}, expected, target, header)


@pytest.mark.parametrize("name", ["f32", "f16"])
@pytest.mark.parametrize("rows", [7, 3000])
def test_scatters_work_on_their_base_where_it_lies(name, rows):
    w, g = integers((rows, 40), DTYPES[name]), integers((300, 40), DTYPES[name])
    i = np.arange(300) * 7919 % rows
    header = declared(w=w, i=i, g=g)

    def added(base):
        np.add.at(base, i, g)
        return base

    chain = "index_put(index_put(neg(w), [i], g, true), [i], g, true)"
    y, z = kiln.compile(f"{header}output {chain}, sum({chain}, [1], false, f32)")(w, i, g)
    np.testing.assert_array_equal(y, added(added(-w)))
    np.testing.assert_array_equal(z, y.sum(1, dtype=np.float32))

    expected = added(w.copy())
    kiln.compile(f"{header}y = index_put(w, [i], g, true)\noutput y updates w")(w, i, g)
    np.testing.assert_array_equal(w, expected)
