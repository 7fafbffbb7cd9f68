"""For each family of operators, a function that proposes a statement with random arguments."""

from math import inf, nan

from .builder import ALL_DTYPES, FLOATS, INTEGERS, each, varies
from .evaluate import Unjudgeable

FAMILIES, WEIGHTS = [], []
NUMBERS = [0, 1, 1, 2, 2, 3, -1, -3, 7, 37, 64, 1009, 0.5, 0.5, -1.5, 0.7, 2.0, 0.1, 0.0, True]
EDGE_NUMBERS = [inf, -inf, nan, -0.0, 1e-8, 65536, 2**31, -(2**40), 255, -128]
MATHS = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc lgamma sigmoid reciprocal"
)


def family(weight):
    def register(propose):
        FAMILIES.append(propose)
        WEIGHTS.append(weight)
        return propose

    return register


def operator(b, names):
    return b.rng.choice(names.split())


def number(b):
    if b.case.sizes and b.chance(0.1):
        return b.rng.choice(list(b.case.sizes))
    return b.scalar(b.rng.choice(EDGE_NUMBERS if b.chance(0.1) else NUMBERS))


def partner(b, x):
    return number(b) if b.chance(0.3) else b.beside(x)


def axis_of(b, x):
    rank = max(len(b.shape(x)), 1)
    return b.rng.randrange(-rank, rank)


def some_axes(b, x):
    rank = len(b.shape(x))
    count = min(rank, b.one_of(1, 1, 1, 2, b.rng.randint(1, 16)))
    return [axis - b.one_of(0, rank) for axis in b.rng.sample(range(rank), count)]


def resized(shape, axis, *sizes):
    axis %= len(shape)
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def maybe(b, probability, **options):
    return options if b.chance(probability) else {}


def room(b, shape):
    return max(2, b.budget // max(1, *b.count(shape)))


# Pointwise


@family(14)
def arithmetic(b):
    x = b.pick()
    operands = [x, partner(b, x)][:: b.one_of(1, 1, -1)]
    b.call(operator(b, "add add sub mul mul div"), *operands)


@family(7)
def binary(b):
    x = b.pick()
    names = (
        "trunc_divide floor_divide fmod remainder minimum maximum eq ne lt le gt ge "
        "logical_and logical_or logical_xor atan2 hypot copysign pow"
    )
    b.call(operator(b, names), x, partner(b, x))


@family(3)
def integers(b):
    x = b.pick([*INTEGERS, "bool", "u16", "u32", "u64"])
    names = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    if b.chance(0.1):
        b.call("bitwise_not", x)
    elif b.chance(0.6):
        b.call(operator(b, names), x, partner(b, x))
    else:
        divisor = b.new_input(b.dtype(x), b.narrowed(b.shape(x)), "positive")
        divisor = b.one_of(divisor, b.scalar(b.one_of(-7, -4, -1, 2, 3, 8, 10, 37, 127)))
        b.call(operator(b, "trunc_divide floor_divide fmod remainder"), x, divisor)


@family(9)
def unary(b):
    exact = "neg abs sign floor ceil trunc round isnan isinf logical_not relu relu"
    b.call(operator(b, b.one_of(MATHS, exact, "exp tanh sigmoid sqrt abs")), b.pick())


@family(1)
def power(b):
    b.call("pow", b.pick(), b.one_of(0, 1, 2, 2, 3, 4, 0.5, -0.5, -1, -2, 2.0, 1.5))


@family(6)
def selects(b):
    x = b.pick()
    kind = b.one_of("where", "where", "masked_fill", "clamp", "three")
    if kind == "clamp":
        is_tensor = b.chance(0.4)
        bounds = {name: b.beside(x) if is_tensor else number(b) for name in ("min", "max")}
        bounds.pop(b.one_of("min", "max", None), None)
        b.call("clamp", x, **bounds)
    elif kind == "three":
        if not b.is_floating(x):
            raise Unjudgeable("floats only")
        others = [b.exactly(b.narrowed(b.shape(x)), b.dtype(x)) for _ in range(2)]
        b.call(operator(b, "fma lerp"), x, *others)
    else:
        mask = b.call("gt", x, 0) if b.chance(0.3) else b.beside(x, ["bool"])
        other = number(b) if b.chance(0.5) else b.exactly(b.narrowed(b.shape(x)))
        if kind == "where":
            b.call("where", mask, *[x, other][:: b.one_of(1, -1)])
        else:
            b.call("masked_fill", x, mask, number(b))


@family(4)
def casts(b):
    x, dtype = b.pick(), b.rng.choice(ALL_DTYPES)
    if b.chance(0.8) or dtype == "bool":
        b.call("cast", x, dtype)
    elif b.chance(0.7):
        b.call("bitcast", x, dtype)
    else:
        scale, zero_point = b.scalar(b.one_of(0.25, 0.1, 0.03)), b.scalar(b.one_of(0, 3, 100))
        levels = b.call("quantize", b.pick(FLOATS), scale, zero_point, b.one_of("u8", "i8"))
        b.call("dequantize", levels, scale, zero_point)


@family(3)
def activations(b):
    x = b.pick(FLOATS)
    name = operator(b, "gelu gelu silu")
    options = maybe(b, 0.5, approximate="tanh") if name == "gelu" else {}
    if b.chance(0.5):
        b.call(name, x, **options)
    elif b.chance(0.7):
        b.call(f"{name}_backward", b.exactly(b.shape(x), b.dtype(x)), x, **options)
    else:
        b.call("threshold_backward", b.exactly(b.shape(x), b.dtype(x)), x, b.one_of(0, 0.5))


# Views


def divided(b, size):
    """As the product of two sizes."""
    factors = [b.fixed(k) for k in range(1, 17)] + list(b.case.sizes.values())
    fitting = [f for f in factors if all(k and n % k == 0 for n, k in zip(size, f, strict=True))]
    factor = b.rng.choice(fitting[1:] or fitting)
    return [factor, each(lambda n, k: n // k, size, factor)][:: b.one_of(1, -1)]


@family(6)
def reshape(b):
    x = b.pick()
    shape = b.shape(x)
    for _ in range(b.one_of(1, 2, 3)):
        axis = b.rng.randrange(len(shape) or 1)
        if len(shape) > 1 and b.chance(0.5):
            end = axis + b.one_of(2, 2, 3, 16)
            shape[axis:end] = [b.count(shape[axis:end])]
        elif len(shape) < 16:
            shape[axis : axis + 1] = divided(b, b.count(shape[axis : axis + 1]))
    sizes, axis = b.texts(shape), b.rng.randrange(len(shape) or 1)
    is_derived = any(map(varies, b.shape(x)))
    if shape and b.chance(0.4) and is_derived == varies(shape[axis]):
        sizes[axis] = -1
    b.call("reshape", x, sizes)


@family(9)
def rearrange(b):
    x = b.pick()
    shape = b.shape(x)
    rank = len(shape)
    kind = b.one_of(*["transpose"] * 3, "permute", "permute", "flatten", "flip", "ones", "expand")
    if kind == "permute":
        b.call(kind, x, b.rng.sample(range(rank), rank))
    elif kind == "flip":
        b.call(kind, x, some_axes(b, x))
    elif kind in ("transpose", "flatten"):
        first, last = axis_of(b, x), axis_of(b, x)
        merged = shape[first % max(rank, 1) : last % max(rank, 1) + 1]
        is_derived = kind == "flatten" and any(map(varies, merged))
        b.call(kind, x, first, last, derived_axis=first % rank if is_derived else None)
    elif kind == "ones" and b.fixed(1) in shape and b.chance(0.6):
        b.call("squeeze", x, [shape.index(b.fixed(1))])
    elif rank < 16:
        axis = b.rng.randint(0, rank)
        x = b.call("unsqueeze", x, axis)
        if kind == "expand":
            sizes = [b.one_of(-1, size) for size in b.texts(b.shape(x))]
            b.call(kind, x, resized(sizes, axis, b.text(b.new_size(room(b, shape)))))


def slice_arguments(b, x):
    """With the axis, if its new size is symbolic."""
    axis = axis_of(b, x)
    size = b.shape(x)[axis]

    def bound(low, high):
        if varies(size) and b.chance(0.4):
            return b.one_of(f"({b.text(size)}) // 2", f"{b.text(size)} - {b.one_of(1, 3)}")
        position = round(b.rng.uniform(low, high) * max(size))
        return b.one_of(None, position, position, position - max(size))

    end = b.one_of(*[bound(0.45, 1.1)] * 9, 2**63 - 1)
    return [axis, bound(0, 0.55), end, b.one_of(1, 1, 1, 2, 3)], axis if varies(size) else None


def position_in(b, size):
    if varies(size) and b.chance(0.3):
        return b.one_of(f"{b.text(size)} - 1", f"({b.text(size)}) // 2")
    return b.rng.randint(-min(size), max(min(size) - 1, 0))


@family(7)
def pieces(b):
    x = b.pick(least_rank=1)
    axis = axis_of(b, x)
    size = b.shape(x)[axis]
    derived = axis if varies(size) else None
    kind = operator(b, "slice slice narrow select chunk chunk split sizes")
    if kind == "slice":
        arguments, derived = slice_arguments(b, x)
        b.call(kind, x, *arguments, derived_axis=derived)
    elif kind == "narrow":
        start = b.rng.randint(0, min(size) // 2)
        length = each(lambda n: n - start - b.one_of(0, n // 3), size) if varies(size) else size
        b.call(kind, x, axis, start, b.text(length) if varies(size) else size[0] // 2)
    elif kind == "select":
        b.call(kind, x, axis, position_in(b, size))
    elif kind == "sizes":
        first = each(lambda n: b.rng.randint(0, n), size) if varies(size) else b.fixed(size[0] // 3)
        sizes = b.texts([first, each(lambda n, k: n - k, size, first)])
        b.call("split_with_sizes", x, sizes, axis, results=2)
    else:
        parts = b.one_of(2, 2, 3, 4)
        amount = parts if kind == "chunk" else max(size) // parts + 1
        results = len(getattr(b.eager(x), kind)(amount, axis))
        b.call(kind, x, amount, axis, results=results, derived_axis=derived)


@family(1)
def windows(b):
    x = b.pick(least_rank=1)
    shape, axis, other = b.shape(x), axis_of(b, x), axis_of(b, x)
    if b.chance(0.5):
        derived = -1 if varies(shape[axis]) or varies(shape[other]) else None
        b.call("diagonal", x, b.rng.randint(-2, 2), axis, other, derived_axis=derived)
    elif len(shape) < 16:
        derived = axis % len(shape) if varies(shape[axis]) else None
        b.call("unfold", x, axis, b.rng.randint(1, 4), b.rng.randint(1, 3), derived_axis=derived)


# Assembly


@family(6)
def concatenate(b):
    x = b.pick()
    shape = b.shape(x)
    stacks = len(shape) < 16 and (not shape or b.chance(0.25))
    axis = b.rng.randint(0, len(shape)) if stacks else axis_of(b, x)
    parts = [x]
    for _ in range(b.one_of(0, 1, 1, 1, 1, 2, 2, 3, 7)):
        own = shape
        if not stacks and b.chance(0.6):
            own = resized(shape, axis, b.new_size(room(b, resized(shape, axis))))
        parts.append(b.exactly(own, b.dtype(x) if b.chance(0.8) else None))
    b.rng.shuffle(parts)
    is_derived = not stacks and any(varies(b.shape(part)[axis]) for part in parts)
    b.call("stack" if stacks else "cat", parts, axis, derived_axis=axis if is_derived else None)


@family(4)
def overwrite(b):
    x = b.pick(least_rank=1)
    shape, kind = b.shape(x), b.one_of("pad", "slice", "select")
    if kind == "pad":
        amounts = [
            b.one_of(0, 0, 1, 2, 5, 9, -1) for _ in range(2 * min(len(shape), b.one_of(1, 2)))
        ]
        b.call("pad", x, amounts, number(b))
        return
    if kind == "slice":
        arguments, derived = slice_arguments(b, x)
    else:
        axis, derived = axis_of(b, x), None
        arguments = [axis, position_in(b, shape[axis])]
    old = b.call(kind, x, *arguments, derived_axis=derived)
    new = b.call("neg", old) if b.chance(0.3) else b.exactly(b.shape(old), b.dtype(x))
    b.call(f"{kind}_scatter", x, new, *arguments)


@family(2)
def create(b):
    shape = b.narrowed(b.shape(b.pick()))
    if b.chance(0.5):
        b.call("full", b.texts(shape), number(b), **maybe(b, 0.7, dtype=b.rng.choice(ALL_DTYPES)))
        return
    size, start = shape[-1] if shape else b.new_size(40), b.one_of(0, 0, 3, -5)
    step, dtype = b.one_of(1, 1, 2, -1, -3), b.one_of("i64", "i64", "i32", "f32", "f64")
    b.call("arange", start, f"{start} + {step} * ({b.text(size)})", step, dtype=dtype)


@family(1)
def randomness(b):
    x, seed = b.pick(FLOATS), b.scalar(b.rng.getrandbits(62))
    if b.chance(0.3):
        b.call("uniform", b.texts(b.shape(x)), seed, stream=b.rng.randrange(3))
    else:
        p = b.scalar(b.one_of(0.1, 0.5, 0.5, 0.0, 1.0))
        b.call(operator(b, "dropout dropout_backward"), x, p, seed, stream=b.rng.randrange(3))


# Reductions


@family(14)
def reduce(b):
    x = b.pick()
    name = operator(b, "sum sum sum mean mean amax amax amin prod all any var std logsumexp arg")
    options = {"dim": some_axes(b, x) if b.chance(0.85) else None, "keepdim": b.chance(0.6)}
    if name == "arg":
        name, options["dim"] = operator(b, "argmax argmin"), options["dim"] and axis_of(b, x)
    if name in ("sum", "mean", "prod"):
        options |= maybe(b, 0.1, dtype=b.rng.choice(ALL_DTYPES))
    if name in ("var", "std"):
        options |= maybe(b, 0.5, correction=b.one_of(0, 0, 2))
    if options["dim"] in (None, []):
        del options["dim"]
        options = {"dim": []} | options if name in ("sum", "mean", "var", "std") else options
    result = b.call(name, x, **options)
    if options["keepdim"] and b.chance(0.5):
        b.call(operator(b, "sub mul add"), x, result)


@family(2)
def scan(b):
    x = b.pick()
    b.call("cumsum", x, axis_of(b, x), **maybe(b, 0.1, dtype=b.rng.choice(ALL_DTYPES)))


@family(4)
def softmax(b):
    x, name = b.pick(FLOATS), operator(b, "softmax log_softmax")
    axis = b.one_of(-1, axis_of(b, x))
    y = b.call(name, x, axis)
    if b.chance(0.35):
        b.call(f"{name}_backward", b.exactly(b.shape(x), b.dtype(x)), y, axis)


@family(4)
def norms(b):
    x = b.pick(FLOATS, least_rank=1)
    shape, dtype = b.shape(x)[-b.one_of(1, 1, 1, 2) :], b.dtype(x)
    if 0 in b.count(shape):
        raise Unjudgeable("PyTorch's mean of an empty row is arbitrary")
    weight, bias = (b.exactly(shape, dtype) if b.chance(0.7) else None for _ in range(2))
    sizes, eps = b.texts(shape), b.scalar(b.one_of(1e-5, 0.01))
    kind = b.one_of("layer_norm", "rms_norm", "native_layer_norm", "rms_norm_backward")
    if kind == "layer_norm":
        b.call(kind, x, sizes, weight, bias, eps)
    elif kind == "rms_norm":
        b.call(kind, x, sizes, weight, eps)
    elif kind == "rms_norm_backward":
        b.call(kind, b.exactly(b.shape(x), dtype), x, sizes, weight, eps, results=2)
    else:
        _, mean, rstd = b.call(kind, x, sizes, weight, bias, eps, results=3)
        gradient = b.exactly(b.shape(x), dtype)
        b.call("layer_norm_backward", gradient, x, sizes, mean, rstd, weight, results=3)


@family(3)
def losses(b):
    x = b.pick(FLOATS, least_rank=1)
    shape, dtype = b.shape(x), b.dtype(x)
    axis = min(1, len(shape) - 1)
    if 0 in shape[axis]:
        raise Unjudgeable("no classes")
    target = indices(b, resized(shape, axis), shape[axis], "i64")
    options = {"reduction": b.one_of("mean", "mean", "sum", None)} | maybe(b, 0.4, ignore_index=1)
    if b.chance(0.4):
        options["weight"] = b.new_input(dtype, [shape[axis]], "positive")
    name = operator(b, "nll_loss cross_entropy cross_entropy")
    if name == "nll_loss" and b.chance(0.3):
        loss = b.call("nll_loss_forward", x, target, results=2, **options)[0]
    elif name == "cross_entropy" and b.chance(0.4):
        loss, peak, total = b.call("cross_entropy_forward", x, target, results=3, **options)
        options |= {"peak": peak, "total": total}
    else:
        loss = b.call(name, x, target, **options)
    if b.chance(0.6):
        b.call(f"{name}_backward", b.exactly(b.shape(loss), dtype), x, target, **options)


# Indexing


def indices(b, shape, bound, dtype=None, wraps=False):
    dtype, high = dtype or b.one_of("i64", "i64", "i32"), b.text(bound)
    if b.chance(0.2):
        return b.call("remainder", b.exactly(shape, dtype), high)
    return b.new_input(dtype, shape, "between", f"-({high})" if wraps else 0, high)


@family(4)
def by_vector(b):
    kind = b.one_of("index_select", "index_add", "embedding", "embedding_dense_backward")
    x = b.pick(FLOATS if kind == "embedding_dense_backward" else None, least_rank=1)
    shape, dtype, axis = b.shape(x), b.dtype(x), axis_of(b, x)
    if kind == "embedding":
        b.call(kind, x, indices(b, b.new_shape(b.one_of(0, 1, 2), room(b, shape[1:])), shape[0]))
    elif kind == "embedding_dense_backward":
        rows = b.new_size(room(b, shape[-1:]))
        padding = b.one_of(-1, 0, f"{b.text(rows)} - 1")
        b.call(kind, x, indices(b, shape[:-1], rows), b.text(rows), padding, b.chance(0.5))
    else:
        count = b.new_size(room(b, resized(shape, axis)))
        index = indices(b, [count], shape[axis])
        if kind == "index_select":
            b.call(kind, x, axis, index)
        else:
            source = b.exactly(resized(shape, axis, count), dtype)
            b.call(kind, x, axis, index, source, **maybe(b, 0.3, alpha=b.one_of(2, -1)))


@family(3)
def by_element(b):
    x = b.pick(least_rank=1)
    shape, axis = b.shape(x), axis_of(b, x)
    corner = [each(lambda n: (n + 1) // 2, size) if b.chance(0.2) else size for size in shape]
    corner[axis] = b.new_size(room(b, resized(corner, axis)))
    index = indices(b, corner, shape[axis], "i64")
    kind = b.one_of("gather", "gather", "scatter", "scatter_add")
    if kind == "gather":
        b.call(kind, x, axis, index)
    elif kind == "scatter" and b.chance(0.3):
        b.call(kind, x, axis, index, number(b))
    else:
        larger = [each(lambda n: n + 1, size) if b.chance(0.1) else size for size in corner]
        b.call(kind, x, axis, index, b.exactly(larger, b.dtype(x)))


@family(3)
def by_list(b):
    x = b.pick(least_rank=1)
    shape = b.shape(x)
    if len(shape) > 12:
        raise Unjudgeable("the result could have too many axes")
    axes = [axis % len(shape) for axis in some_axes(b, x)]
    rest = [size for axis, size in enumerate(shape) if axis not in axes]
    common = b.new_shape(b.one_of(1, 1, 2), room(b, rest))
    chosen = [
        indices(b, b.narrowed(common), size, wraps=True) if axis in axes else None
        for axis, size in enumerate(shape[: max(axes) + 1])
    ]
    selected = b.call("index", x, chosen)
    if b.chance(0.5):
        values = b.exactly(b.narrowed(b.shape(selected)), b.dtype(x))
        b.call("index_put", x, chosen, b.one_of(values, values, 3), accumulate=b.chance(0.5))


# Products


@family(8)
def products(b):
    x = b.pick(FLOATS if b.chance(0.8) else INTEGERS, least_rank=1)
    shape, dtype = b.shape(x), b.dtype(x)
    if b.chance(0.3):  # Work for a prologue.
        x = b.call("mul", x, 2) if b.chance(0.5) else b.call("cast", b.exactly(shape), dtype)
    width = b.new_size(min(room(b, shape[:-1]), room(b, shape[-1:]), 300))
    kind = b.one_of("linear", "linear", "right", "left", "vector", "gram")
    if kind == "linear":
        bias = b.exactly([width], dtype) if b.chance(0.6) else None
        b.call("linear", x, b.exactly([width, shape[-1]], dtype), bias)
    elif kind == "vector" or len(shape) == 1:
        b.call("matmul", x, b.exactly(shape[-1:], dtype))
    elif kind == "right":
        b.call("matmul", x, b.exactly([*b.narrowed(shape[:-2]), shape[-1], width], dtype))
    elif kind == "left":
        b.call("matmul", b.exactly([*b.narrowed(shape[:-2]), width, shape[-2]], dtype), x)
    elif max(shape[-1]) <= 300:
        b.call("matmul", b.call("transpose", x, -1, -2), x)
    if b.chance(0.4):  # Work for an epilogue.
        b.call(operator(b, "add mul maximum"), b.tensors[-1], b.beside(b.tensors[-1]))


@family(2)
def attention(b):
    q = b.pick(FLOATS, least_rank=2)
    (*leading, queries, depth), dtype = b.shape(q), b.dtype(q)
    if 0 in b.count([*leading, depth]):
        raise Unjudgeable("PyTorch divides by these sizes")
    keys = b.new_size(min(room(b, [*leading, queries]), room(b, [*leading, depth]), 300))
    groups = leading
    if leading and not varies(leading[-1]) and b.chance(0.3):
        groups = [*leading[:-1], divided(b, leading[-1])[0]]
    k = b.exactly([*groups, keys, depth], dtype)
    v = b.exactly([*groups, keys, b.one_of(depth, b.new_size(17))], dtype)
    options = maybe(b, 0.4, is_causal=True) | maybe(b, 0.3, scale=0.3)
    options |= maybe(b, 0.2, dropout_p=0.25, seed=b.scalar(b.rng.getrandbits(40)))
    if b.chance(0.5):
        mask_shape = [*b.narrowed(leading), queries, keys]
        options["attn_mask"] = b.new_input(b.one_of("bool", dtype), mask_shape, "normal")
    if b.chance(0.5):
        b.call("attention", q, k, v, **options)
        return
    output, logsumexp = b.call("attention_forward", q, k, v, results=2, **options)
    if "attn_mask" in options or 0 in keys:
        b.tensors.remove(logsumexp)  # That of a fully masked row is the routine's own affair.
    gradient = b.exactly(b.shape(output), dtype)
    b.call("attention_backward", gradient, q, k, v, output, logsumexp, results=3, **options)
