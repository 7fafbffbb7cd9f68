"""Small programs of the kinds that tensor compilers are known to get wrong.

Each stands for a whole kind of fault: mend the kind, not the case.
"""

from math import inf, nan

import torch
import torch.nn.functional as F
from comparing import Case
from torch import arange, randn, tensor


def case_unsigned_constant_wraps():
    return Case(lambda v: v * -tensor(19, dtype=torch.uint8), [(torch.linspace(-2, 2, 21),)])


def case_scalar_compares_at_tensor_precision():
    return Case(lambda h: (h == 0.7, h < 0.7), [(tensor([0.7, 0.25, -0.7] * 13).bfloat16(),)])


def case_shift_past_the_width():
    counts = tensor([0, 5, 63, 64, 65, 128, 200] * 3)
    return Case(
        lambda w, n: (w >> n, w << n), [(torch.full((21,), w), counts) for w in (987654321, -77)]
    )


def case_overflow_wraps_before_widening():
    edge = tensor([2_000_000_000, 2**31 - 1, -(2**31), 9] * 5, dtype=torch.int32)
    return Case(lambda p, q: ((p + q).long(), p + 1 > p, (-p).long()), [(edge, edge.roll(1))])


def case_integer_division_by_zero_raises():
    top = arange(-18, 19)
    safe = torch.where(top % 2 == 0, 5, -3)
    return Case(
        lambda a, b: (a % b, a // b), [(top, safe), (top, safe.index_fill(0, tensor([35]), 0))]
    )


def case_min_max_keep_nan():
    def f(a, b):
        return torch.maximum(a * 2, b), torch.minimum(a * 2, b), a.clamp(-1, 1), a.relu(), b.amax()

    a, b = tensor([nan, 3.0, nan, -inf, 0.25] * 7), tensor([1.0, nan, nan, inf, -4.0] * 7)
    return Case(f, [(a, b), (b, a)])


def case_scaled_softmax_stays_finite():
    return Case(
        lambda z, gain: (z * gain).softmax(-1), [(randn(6, n), tensor([3.3e11])) for n in (7, 37)]
    )


def case_round_ties_to_even():
    return Case(lambda v: (v.round(), v.round().reciprocal()), [(arange(-11, 12) + 0.5,)], rtol=0)


def case_explicit_cast_rounds():
    def f(w):
        return w - w.half().float(), w - w.bfloat16().float()

    return Case(f, [(torch.linspace(100, 900, 53) / 3,)], rtol=0)


def case_narrow_floats_accumulate_wide():
    def f(m):
        return m.sum(1), m.mean(1), m.softmax(1), m.log_softmax(1)

    return Case(f, [(torch.ones(3, 9000, dtype=d),) for d in (torch.bfloat16, torch.float16)])


def case_long_sum_does_not_drift():
    return Case(lambda v: (v.mean(), v.sum()), [(torch.full((12_000_017,), 0.3),)], rtol=5e-6)


def case_variance_keeps_its_digits():
    noise = randn(4, 1501)
    return Case(
        lambda s: s.std(1), [(noise + 2.5e5,), (noise * 1e24,), (noise * 1e-26,)], rtol=1e-4
    )


def case_cat_mixed_and_empty():
    rest = (arange(8).view(4, 2), randn(4, 4).half(), randn(4, 3).double())
    return Case(
        lambda *parts: torch.cat(parts, -1) * 2,
        [(torch.empty(0), *rest), (torch.empty(4, 0), *rest)],
    )


def case_uneven_chunk():
    def f(t):
        return [p + 1 for p in t.split(5, -1)], [p * 2 for p in t.chunk(4, -1)]

    return Case(f, [(randn(3, n),) for n in (13, 6)])


def case_storage_offset():
    pool = arange(5 * 6 * 9.0).view(5, 6, 9)
    return Case(lambda slab: (slab[:, 3], slab[1:, ::2] * 2), [(pool[k],) for k in (3, 0, 4)])


def case_overlapping_update_of_an_input():
    def f(ring):
        ring[2:].copy_(ring[:-2].clone())
        return ring.sum(1)

    return Case(f, [(arange(9 * 21.0).view(9, 21),)])


def case_in_place_update_applies_once():
    return Case(
        lambda p, g: p.sub_(g, alpha=0.5).sum(), [(randn(n), randn(n)) for n in (5, 19, 1031)]
    )


def case_embedding_index_out_of_range_raises():
    return Case(
        lambda ids, w: F.embedding(ids, w) * 2,
        [(tensor([5, n, 0]), randn(13, 6)) for n in (12, -3, 13)],
    )


def case_embedding_gradient_padding_and_frequency():
    def f(ids, table):
        return F.embedding(ids, table, padding_idx=2, scale_grad_by_freq=True).square()

    ids = tensor([[0, 6, 6, 2, 1], [6, 3, 2, 2, 0], [5, 6, 1, 4, 0]])
    return Case(f, [(ids, randn(7, width, requires_grad=True)) for width in (9, 5)])


def case_where_ignores_the_other_branch():
    def f(v):
        ok = v.abs() < 100
        return torch.where(ok, v, 7), torch.where(ok, 0.0, -inf), torch.where(ok, 2, 5)

    return Case(f, [(tensor([inf, 1.5, -inf, nan, -3.0] * 5),)])


def case_symbolic_index_arithmetic():
    def f(m):
        return (m.t() + 1).flatten().repeat_interleave(3).flip(0)

    return Case(
        f, [(arange(float(r * c)).view(r, c),) for r, c in ((3, 4), (5, 9), (4, 7))], dynamic=True
    )


def case_linear_with_an_empty_axis():
    sizes = ((7, 0, 5), (0, 4, 5), (7, 4, 0))
    return Case(F.linear, [(randn(m, k), randn(n, k), randn(n)) for m, k, n in sizes])


def case_attention_row_fully_masked():
    def f(q, k, v, keep):
        scores = (q @ k.mT / 4.0).masked_fill(~keep, -1e9)
        return scores.softmax(-1) @ v, F.scaled_dot_product_attention(q, k, v, attn_mask=keep)

    keep = torch.ones(5, 19, dtype=torch.bool).tril()
    keep[2] = False
    return Case(f, [(randn(2, 3, 5, 16), randn(2, 3, 19, 16), randn(2, 3, 19, 16), keep)])
