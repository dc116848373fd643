"""The fewest configurations that come within a share of the best at every case.

`losses[case, config]` is how much longer than that case's best it takes, as a share. It is
infinite where the configuration may not be used.
"""

import numpy as np

_MOST_NODES = 200_000
_UNUSABLE = 1e12


def select(losses: np.ndarray, within: float, most: int) -> list[int] | None:
    """If `most` cannot reach the share, those that miss it least. None if a case would have none.

    Configurations that ran at every case are preferred, since they are the likeliest to run at
    sizes that were never measured.
    """
    everywhere = np.isfinite(losses).all(axis=0)
    for own in (np.where(everywhere, losses, np.inf), losses):
        if (found := _cover(own <= within, most)) is not None:
            return _improved(own, found, within)
    if (found := _cover(np.isfinite(losses), most)) is None:
        return None
    found = _improved(losses, found, within)
    while len(found) < most:
        more = _improved(losses, [*found, _best_beside(losses, found, within)], within)
        if _cost(losses, more, within) >= _cost(losses, found, within):
            break
        found = more
    return found


def _cover(serves: np.ndarray, most: int) -> list[int] | None:
    """A smallest set cover. It is exact unless the search grows too large, and then greedy."""
    if not serves.any(axis=1).all():
        return None
    serves = serves[np.argsort(serves.sum(axis=1), kind="stable")]  # The hardest case is bit 0.
    masks: dict[int, int] = {}
    for config, column in enumerate(serves.T):
        masks.setdefault(int.from_bytes(np.packbits(column, bitorder="little"), "little"), config)
    every, nodes = (1 << len(serves)) - 1, 0

    def search(left: int, room: int) -> list[int] | None:
        nonlocal nodes
        if not left or not room:
            return None if left else []
        for mask, config in masks.items():
            nodes += 1
            if nodes > _MOST_NODES:
                break
            if mask & left & -left and (rest := search(left & ~mask, room - 1)) is not None:
                return [config, *rest]
        return None

    greedy, left = [], every
    while left:
        mask = max(masks, key=lambda mask: (mask & left).bit_count())
        greedy.append(masks[mask])
        left &= ~mask
    smaller = (search(every, size) for size in range(1, min(most + 1, len(greedy))))
    return next(filter(None, smaller), greedy if len(greedy) <= most else None)


def _improved(losses: np.ndarray, chosen: list[int], within: float) -> list[int]:
    """Replaces one at a time, for as long as that helps."""
    while True:
        others = [[c for c in chosen if c != out] for out in chosen]
        swaps = [[*rest, _best_beside(losses, rest, within)] for rest in others]
        best = min(swaps, key=lambda swap: _cost(losses, swap, within))
        if _cost(losses, best, within) >= _cost(losses, chosen, within):
            return sorted(set(chosen))
        chosen = list(dict.fromkeys(best))


def _best_beside(losses: np.ndarray, chosen: list[int], within: float) -> int:
    so_far = losses[:, chosen].min(axis=1, initial=_UNUSABLE, keepdims=True)
    each = np.minimum(so_far, losses)
    return int(np.lexsort((each.sum(axis=0), np.maximum(each - within, 0).sum(axis=0)))[0])


def _cost(losses: np.ndarray, chosen: list[int], within: float) -> tuple[float, float]:
    """What is lost beyond the share counts first."""
    least = losses[:, chosen].min(axis=1, initial=_UNUSABLE)
    return float(np.maximum(least - within, 0).sum()), float(least.sum())
