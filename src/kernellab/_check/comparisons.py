"""Ready-made values for a problem's `compare`."""

from collections.abc import Callable
from typing import Any


def close(*, rtol: float = 0.0, atol: float = 0.0) -> Callable[..., None]:
    """A fixed tolerance: each element must be within `atol + rtol * abs(want)`."""

    def compare(got: Any, want: Any) -> None:
        import torch

        torch.testing.assert_close(got, want, rtol=rtol, atol=atol, equal_nan=True)

    return compare


def same_choice(of: str, dim: int = -1) -> Callable[..., None]:
    """For argmax, topk and sort: indices are right if they pick equal values from an input.

    Args:
        of: The input that the integer outputs index. Other outputs must be equal.
        dim: The axis that they run along.
    """

    def compare(got: Any, want: Any, **inputs: Any) -> None:
        source = inputs[of]
        pairs = list(zip(got, want, strict=True)) if isinstance(got, tuple) else [(got, want)]
        for position, (mine, right) in enumerate(pairs, start=1):
            # Values come before indices, and may be integers too.
            if not mine.is_floating_point() and position == len(pairs):
                mine, right = (_picked(source, index, dim) for index in (mine, right))
            close()(mine, right)

    return compare


def _picked(source: Any, index: Any, dim: int) -> Any:
    index = index.long() if index.ndim == source.ndim else index.long().unsqueeze(dim)
    if ((index < 0) | (index >= source.size(dim))).any():
        raise AssertionError("An index is out of range.")
    if (index.sort(dim).values.diff(dim=dim) == 0).any():
        raise AssertionError("An index is picked twice.")
    return source.gather(dim, index)
