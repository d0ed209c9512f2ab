from unittest import mock

import torch

from segharness.inference.cpu import allocator
from segharness.inference.cpu.runner import FastKernels


def test_kept_memory_is_handed_back_when_it_outgrows_what_a_call_of_the_model_takes(monkeypatch):
    libc, kernels, trims = mock.Mock(), FastKernels(), []
    monkeypatch.setattr(allocator, "_untuned_glibc", lambda: libc)
    with allocator.freed_memory_kept():
        # Fragments pile up, are handed back, and then a larger image needs more for good.
        for megabytes in (1000, 1100, 1200, 1300, 1000, 3000, 3000, 3000):
            monkeypatch.setattr(allocator, "_resident_bytes", lambda size=megabytes * 10**6: size)
            kernels.run(torch.nn.Identity(), torch.zeros(1, 3, 4, 4))
            trims.append(libc.malloc_trim.call_count)
    assert trims == [0, 0, 0, 1, 1, 2, 2, 2]
    kernels.run(torch.nn.Identity(), torch.zeros(1, 3, 4, 4))
    assert libc.malloc_trim.call_count == 3  # Once at the end, and never outside.
