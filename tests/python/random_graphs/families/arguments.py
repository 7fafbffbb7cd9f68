"""The list of families, and random arguments that several of them use."""

from math import inf, nan

from ..builder import each

FAMILIES, WEIGHTS = [], []
NUMBERS = [0, 1, 1, 2, 2, 3, -1, -3, 7, 37, 64, 1009, 0.5, 0.5, -1.5, 0.7, 2.0, 0.1, 0.0, True]
EDGE_NUMBERS = [inf, -inf, nan, -0.0, 1e-8, 65536, 2**31, -(2**40), 255, -128]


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


def indices(b, shape, bound, dtype=None, wraps=False):
    dtype, high = dtype or b.one_of("i64", "i64", "i32"), b.text(bound)
    if b.chance(0.2):
        return b.call("remainder", b.exactly(shape, dtype), high)
    return b.new_input(dtype, shape, "between", f"-({high})" if wraps else 0, high)


def divided(b, size):
    """As the product of two sizes."""
    factors = [b.fixed(k) for k in range(1, 17)] + list(b.case.sizes.values())
    fitting = [f for f in factors if all(k and n % k == 0 for n, k in zip(size, f, strict=True))]
    factor = b.rng.choice(fitting[1:] or fitting)
    return [factor, each(lambda n, k: n // k, size, factor)][:: b.one_of(1, -1)]
