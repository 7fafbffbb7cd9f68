"""Pooling, and the convolutions that become matrix products."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_agrees, compiled, trained

from kiln import torch_backend


def test_max_pooling_finds_eagers_positions_among_ties_and_special_values():
    def pools(x):
        return (
            F.max_pool2d(x, 3, 2, 1, return_indices=True),
            F.max_pool2d(x, (2, 3), (3, 1), 1, (2, 1), True, return_indices=True),
            F.max_pool2d(x[0], 2, return_indices=True),
        )

    values = torch.tensor([-torch.inf] * 12 + [0, 0, 1, 1, torch.inf, torch.nan])
    x = values[torch.randint(len(values), (2, 3, 9, 20))]
    assert_agrees(pools, (x.requires_grad_(),))


def test_average_pooling_divides_as_eager_does():
    def pools(x):
        return (
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (2, 3), (3, 1), 1, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
        )

    assert_agrees(pools, (trained(2, 3, 8, 19),))


@pytest.mark.parametrize(
    ("image", "kernel", "settings"),
    [
        ((5, 4), (3, 2), {"stride": (2, 1), "padding": (2, 0), "dilation": (1, 2)}),
        ((12,), (3,), {"stride": 4}),
        ((3, 2, 3), (2, 1, 3), {"padding": (0, 0, 1)}),
    ],
)
def test_a_convolution_with_more_filters_than_positions_is_a_product(image, kernel, settings):
    convolve = getattr(F, f"conv{len(image)}d")
    call = trained(2, 3, *image), trained(24, 3, *kernel), trained(24)
    assert_agrees(lambda *args: convolve(*args, **settings), call, atol=1e-4, rtol=1e-4)


def test_a_large_image_is_left_to_aten_unless_it_lacks_the_type():
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1)

    x, weight = trained(2, 3, 8, 8), trained(4, 3, 3, 3)
    assert_agrees(convolve, (x, weight), subject=compiled(convolve, strict=False))
    assert {each.reason for each in torch_backend.fallbacks()} == {"ATen is faster at these sizes"}
    wide = (each.detach().double().requires_grad_() for each in (x, weight))
    assert_agrees(convolve, tuple(wide))
