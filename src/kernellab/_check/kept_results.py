"""Results in memory that an implementation keeps: a table that it may reuse, or a stale buffer.

The lab poisons results once they are judged, so that a kernel must write them in each call. A
table, such as a causal mask or RoPE's angles, is the exception: no input's values go into it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import torch

from kernellab._check.buffers import GuardedAllocations
from kernellab._check.tensors import Tensors, same_bits
from kernellab._libraries.torch import storage_identity, storage_use_count


def kept_among(
    results: Sequence[torch.Tensor], given: Iterable[torch.Tensor], guards: GuardedAllocations
) -> frozenset[int]:
    """Those whose memory has another holder than the lab. `given` are the call's own tensors."""
    storages = [result.untyped_storage() for result in results]
    addresses, guarded = [storage.data_ptr() for storage in storages], guards.storages()
    labs = {tensor.untyped_storage().data_ptr() for tensor in given}

    def is_kept(result: torch.Tensor, address: int) -> bool:
        if address not in guarded and not result.untyped_storage().resizable():
            return True  # It belongs to numpy or the like.
        return _holders(result) >= _holders_alone() + addresses.count(address) + (
            address in guarded
        )

    return frozenset(
        at
        for at, (result, address) in enumerate(zip(results, addresses, strict=True))
        if result.numel() and address not in labs and is_kept(result, address)
    )


def tables_among(
    inputs: Iterable[Tensors], reference: Callable[[Tensors, int], list[torch.Tensor] | None]
) -> frozenset[int]:
    """The reference's results that are the same on all these inputs and seeds, or are views of
    memory that is. A single integer, such as a position, counts as a scalar and keeps its value."""
    first: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
    scalars: Tensors = {}
    compared = 0
    try:
        for seed, each in enumerate(inputs):
            if not seed:
                whole = {name: t for name, t in each.items() if not t.is_floating_point()}
                # Beside other indices, it may only be valid together with those.
                scalars = whole if all(t.numel() == 1 for t in whole.values()) else {}
            if (results := reference(each | scalars, seed)) is None:
                continue
            if not compared:
                first = {at: (r.clone(), _memory_around(r)) for at, r in enumerate(results)}
            else:
                first = {at: was for at, was in first.items() if _is_same(*was, results[at])}
            compared += 1
            del each, results
            if not first:
                break
    except torch.OutOfMemoryError:
        return frozenset()
    return frozenset(first if compared > 1 else ())


def _is_same(values: torch.Tensor, memory: torch.Tensor | None, result: torch.Tensor) -> bool:
    if values.dtype == result.dtype and same_bits(values, result):
        return True
    if memory is None or (other := _memory_around(result)) is None:
        return False
    length = min(len(memory), len(other))  # A table may be built as long as it is needed.
    return torch.equal(memory[:length], other[:length])


def _memory_around(result: torch.Tensor) -> torch.Tensor | None:
    """A copy of the bytes of which it is a part, if there are more than its own."""
    storage = result.untyped_storage()
    if storage.nbytes() <= result.nbytes:
        return None
    return torch.empty(0, dtype=torch.uint8, device=result.device).set_(storage).clone()


def _holders(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    return int(storage_use_count(storage_identity.of(storage)))


@cache
def _holders_alone() -> int:
    """What torch counts for a tensor that shares its memory with no other."""
    return _holders(torch.empty(1, device="cpu"))
