"""Tensors that lie against an inaccessible page, so that a stray access is a crash."""

import ctypes
import mmap

import torch

from .data import span_of

FILLER = 0xA5
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Guarded:
    def __init__(self, dtype, shape, strides, at_end):
        page, size = mmap.PAGESIZE, span_of(shape, strides) * dtype.itemsize
        inside = -(-size // page) * page
        memory = mmap.mmap(-1, inside + 2 * page, flags=mmap.MAP_PRIVATE)
        whole = torch.frombuffer(memory, dtype=torch.uint8)
        for guard in (0, page + inside):
            if _libc.mprotect(whole.data_ptr() + guard, page, 0):
                raise OSError(ctypes.get_errno(), "mprotect")
        self.bytes = whole[page : page + inside].fill_(FILLER)
        start = page + (inside - size if at_end else 0)
        self.elements = whole[start : start + size].view(dtype)
        self.tensor = self.elements.as_strided(shape, strides)
        self.first_byte = start - page

    def restore_elements(self, snapshot):
        """From a copy of `bytes`, leaving alone whatever lies between and around them."""
        width = self.tensor.itemsize
        layout = [*self.tensor.shape, width], [*(s * width for s in self.tensor.stride()), 1]
        if self.tensor.numel():
            now, then = (x[self.first_byte :].as_strided(*layout) for x in (self.bytes, snapshot))
            now.copy_(then)

    @classmethod
    def copy_of(cls, tensor, at_end):
        self = cls(tensor.dtype, tensor.shape, tensor.stride(), at_end)
        self.elements.copy_(tensor.as_strided(self.elements.shape, [1]))
        return self
