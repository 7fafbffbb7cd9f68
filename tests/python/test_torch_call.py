"""The native call on torch tensors, and the memory behind its outputs."""

import io
import multiprocessing
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import kiln
from kiln.torch_call import TorchCall

# One is served by malloc, the other by pages that stay mapped.
SIZES = [5, 100_000]
SCALE = "input x: f32[n]\nscalar a: f64\ny = mul(x, a)\noutput y"
STEP = "input w: f32[n]\ninput g: f32[n]\nnew = sub(w, g)\noutput new updates w"


@pytest.fixture(scope="module")
def scale():
    return TorchCall(kiln.compile(SCALE))


@pytest.fixture(scope="module")
def step():
    return TorchCall(kiln.compile(STEP))


def counting(size):
    return torch.arange(size, dtype=torch.float32)


def test_a_list_is_emptied_and_scalars_may_be_tensors(scale):
    arguments = [counting(3), torch.tensor(2.0)]
    assert scale(arguments)[0].tolist() == [0, 2, 4]
    assert arguments == []


@pytest.mark.parametrize("size", SIZES)
def test_outputs_are_ordinary_tensors(scale, size):
    x = counting(size).requires_grad_()

    def fresh():
        return scale((x, 2))[0]

    y = fresh()
    assert type(y) is torch.Tensor and y.device == torch.device("cpu")
    assert not y.requires_grad and y._base is None and y._version == 0 and y._use_count() == 1
    assert y.untyped_storage().nbytes() == 4 * size
    assert torch._C._dispatch_keys(y) == torch._C._dispatch_keys(torch.empty(1))

    saved = io.BytesIO()
    torch.save(fresh(), saved)
    saved.seek(0)
    lazy = torch._lazy_clone(fresh())
    kept = [
        fresh().resize_(3 * size)[:size],
        fresh().share_memory_(),
        torch.from_numpy(fresh().numpy()),
        torch.from_dlpack(fresh()),
        torch.empty(0).set_(fresh().untyped_storage()),
        torch.load(saved),
        lazy,
        lazy._lazy_clone().add_(0),
    ]
    for _ in range(3):
        scale((x, -1))
    assert all(torch.equal(tensor, 2 * x) for tensor in kept)

    with torch.inference_mode():
        assert fresh().is_inference()


def test_every_dtype_and_the_signatures_strides():
    dtypes = {
        "bool": torch.bool,
        "bf16": torch.bfloat16,
        **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
        **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
        **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    }
    lines = [f"input x{name}: {name}[n, 3]" for name in dtypes]
    lines += [f"y{name} = flip(x{name}, [1])\noutput y{name} strides [1, n]" for name in dtypes]
    call = TorchCall(kiln.compile("\n".join(lines)))
    for rows in 0, 2, 20_000:
        x = torch.arange(3 * rows).view(rows, 3) % 100
        results = call([x.to(dtype) for dtype in dtypes.values()])
        for y, dtype in zip(results, dtypes.values(), strict=True):
            assert y.dtype == dtype and (rows == 0 or y.stride() == (1, rows))
            assert torch.equal(y.double(), x.flip(1).to(dtype).double())


def test_lazy_strided_and_subclassed_inputs(scale):
    x = counting(6)
    for tensor in (
        x[1::2],
        x[2:3].expand(4),
        torch.nn.Parameter(x),
        torch.complex(x, x).conj().imag,
        torch._efficientzerotensor(6),
    ):
        assert scale((tensor, 2))[0].tolist() == [2 * value for value in tensor.clone().tolist()]


def test_what_is_no_dense_cpu_tensor_is_refused(scale):
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(3)
    freed = counting(3)[1:]
    freed.untyped_storage().resize_(0)
    for wrong in (
        None,
        counting(3).to("meta"),
        counting(3).to_sparse(),
        counting(3) * 1j,
        fake,
        freed,
    ):
        with pytest.raises(TypeError, match="input x"):
            scale((wrong, 2))
    with pytest.raises(TypeError, match="needs 2 arguments"):
        scale((counting(3),))
    with pytest.raises(RuntimeError, match="f64"):
        scale((counting(3).double(), 2))


def test_autograd_notices_an_update(step):
    w = torch.ones(3, requires_grad=True)
    loss = (w * w).sum()
    assert step([w, counting(3)])[0] is w
    assert w.tolist() == [1, 0, -1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_updates_of_lazy_shared_and_overlapping_tensors(step):
    original = counting(4)
    lazy = torch._lazy_clone(original)
    negated = torch.complex(original, original).conj().imag
    for w in lazy, negated:
        step([w, torch.ones(4)])
    assert (lazy.tolist(), negated.tolist()) == ([-1, 0, 1, 2], [-1, -2, -3, -4])
    assert original.tolist() == [0, 1, 2, 3]

    squares = counting(100) ** 2
    step([squares[1:], squares[:-1]])
    assert squares.tolist() == [0, *range(1, 198, 2)]


def test_faults_have_eagers_types():
    text = "input t: i64[4]\ninput i: i64[1]\ny = floor_divide(8, index_select(t, 0, i))\noutput y"
    call, table = TorchCall(kiln.compile(text)), torch.arange(4)
    for eagers in IndexError, RuntimeError:
        with pytest.raises(eagers, match="9"):
            call([table, torch.tensor([9])])
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as raised:
        call([table, torch.tensor([0])])
    assert type(raised.value) is RuntimeError
    assert call([table, torch.tensor([2])])[0].item() == 4


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def test_it_runs_on_torchs_threads(scale):
    before, x = torch.get_num_threads(), counting(1 << 21)
    try:
        for threads in 1, 5:
            torch.set_num_threads(threads)
            expected = 2 * x
            running = thread_count()
            assert torch.equal(scale((x, 2))[0], expected)
            assert thread_count() <= running
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_runs_in_a_forked_child(scale):
    x = counting(1 << 21)
    (parents,) = scale((x, 2))

    def child():
        assert (scale((x, 2))[0].numpy() == parents.numpy()).all()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_outputs_made_and_freed_in_any_order_by_many_threads_stay_intact(scale):
    ones = torch.ones(200_000)

    def churn(seed):
        choose, held = random.Random(seed), []
        for turn in range(300):
            value = 1000 * seed + turn
            held.append((value, scale((ones[: choose.randrange(len(ones))], value))[0]))
            if len(held) > 10:
                value, tensor = held.pop(choose.randrange(len(held)))
                assert (tensor.numpy() == value).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def test_memory_is_reused_as_shapes_vary_and_can_be_released(scale):
    largest = torch.ones(10 << 20)

    def one_step(size):
        return [scale((largest[:size], 2)) for _ in range(2)]

    one_step(len(largest))
    peak, faults = resident_megabytes(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in random.Random(0).sample(range(len(largest)), 20):
        one_step(size)
    assert resident_megabytes() <= peak + 8
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 2000
    kiln.release_memory()
    assert resident_megabytes() <= peak - 70


def test_an_output_too_large_for_memory_is_an_error():
    call = TorchCall(kiln.compile("size n\ny = full([n], 1, u8)\noutput y"))
    with pytest.raises(RuntimeError, match="cannot allocate"):
        call([1 << 50])


def test_unaligned_weights_are_read_where_they_lie():
    """As those of a safetensors file can."""
    call = TorchCall(kiln.compile("input x: f32[n]\noutput sum(x)"))
    weights = torch.frombuffer(bytearray(1 + 2**26), dtype=torch.float32, offset=1).fill_(1)
    kiln.release_memory()
    before = resident_megabytes()
    assert call([weights]) == [2**24]
    assert resident_megabytes() < before + 32
