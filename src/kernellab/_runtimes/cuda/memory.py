"""Device memory that exposes mistakes: between guard pages, or poisoned while free."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

import torch
from cuda.bindings import driver as cu

from kernellab._runtimes.cuda.driver import ok, synchronize
from kernellab._runtimes.portable import free_blocks

_GUARD_PAGES = 32
_FEWEST_KEPT_BYTES, _MOST_KEPT_BYTES = 2 << 20, 64 << 20


def guard_pages(nbytes: int, index: int) -> AbstractContextManager[torch.Tensor]:
    """At least so many bytes. Mapping takes longer than most calls, so small ranges are kept."""
    if nbytes > _MOST_KEPT_BYTES:
        return _mapped(nbytes, index)
    return nullcontext(_kept(max(_FEWEST_KEPT_BYTES, 1 << (nbytes - 1).bit_length()), index)[0])


@functools.cache
def _kept(nbytes: int, index: int) -> tuple[torch.Tensor, ExitStack]:
    owner = ExitStack()
    return owner.enter_context(_mapped(nbytes, index)), owner


@contextmanager
def _mapped(nbytes: int, index: int) -> Iterator[torch.Tensor]:
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = index
    smallest = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    page = int(ok(cu.cuMemGetAllocationGranularity(properties, smallest)))
    size, guard = -(-max(nbytes, 1) // page) * page, _GUARD_PAGES * page
    access = cu.CUmemAccessDesc()
    access.location = properties.location
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    if torch.cuda.mem_get_info()[0] < 2 * size:
        torch.cuda.empty_cache()

    # After a fault every call fails, so the statuses of the clean-up are not looked at.
    with ExitStack() as stack:
        reserved = ok(cu.cuMemAddressReserve(size + 2 * guard, 0, 0, 0))
        stack.callback(cu.cuMemAddressFree, reserved, size + 2 * guard)
        memory = ok(cu.cuMemCreate(size, properties, 0))
        stack.callback(cu.cuMemRelease, memory)
        address = int(reserved) + guard
        ok(cu.cuMemMap(address, size, 0, memory, 0))
        stack.callback(cu.cuMemUnmap, address, size)
        stack.callback(cu.cuCtxSynchronize)
        ok(cu.cuMemSetAccess(address, size, [access], 1))
        array = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
        yield torch.as_tensor(SimpleNamespace(__cuda_array_interface__=array), device="cuda")


def poison_free_blocks(byte: int, index: int) -> None:
    """Fills all that torch's caching allocator could hand out next."""
    synchronize()
    for address, nbytes in free_blocks(torch.cuda, index):
        ok(cu.cuMemsetD8(address, byte, nbytes))
    synchronize()
