"""How long a tiled matrix product takes, and so which tile and which split of k to choose.

The GPU works in waves of tiles, and a last wave costs as much as a full one. A tile takes steps of
128 bytes along k. Each step waits for the slowest of the tensor cores, the multiprocessor's own
fetches, its share of memory, and L2. All that takes at least as long as memory needs.
"""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

_STEP_BYTES = 128
_MOST_LAYERS = 32
_LARGEST_IN_A_LOOP = 256 * 128
# Limits that lie close together cost more than either. The higher this is, the less so.
_SHARPNESS = 3
# A cluster lies within one GPC, so large ones cannot fill the GPU. These many fit a whole Hopper.
_CLUSTERS, _WHOLE_HOPPER = {3: 39, 4: 30, 6: 17, 8: 15}, 132

Tile = tuple[int, ...]
"""Rows, columns, and whatever else a kernel chooses with them."""


class Product(NamedTuple):
    batches: int
    m: int
    n: int
    depth_bytes: int

    def tiles(self, rows: int, columns: int) -> int:
        return self.batches * -(-self.m // rows) * -(-self.n // columns)


class Schedule(NamedTuple):
    """`down` × `across` blocks take neighbouring tiles and share operands. `parts` split k."""

    rows: int
    columns: int
    down: int = 1
    across: int = 1
    parts: int = 1

    @property
    def cluster(self) -> int:
        return self.down * self.across * self.parts

    @property
    def loops(self) -> bool:
        """Whether a block can take a second tile. pipeline.cuh has the same rule."""
        return self.parts == 1 and self.rows * self.columns <= _LARGEST_IN_A_LOOP

    def clusters(self, product: Product) -> int:
        return product.tiles(self.rows * self.down, self.columns * self.across)


@dataclass(frozen=True)
class Costs:
    """Of one kernel, in ns. A line is a row or a column of a tile.

    Attributes:
        element, line: What each adds to a step of the tensor cores.
        slowdown: A factor on that, for tiles that leave the tensor cores waiting.
        throttling: The share by which a step is slower when every multiprocessor works.
        fetch, fetched_line: A step's fetches, and what each line adds.
        multicast: The share by which that makes a step's fetches slower.
        cold_line: Fetching a line from memory, if the block's GPC is full.
        l2_line: What a line costs L2, for every block that runs, if no other reads it.
        neighbours: How many blocks share a fetch of the larger operand, without clusters.
        megabyte: Reading or writing that much of memory.
        tile_steps, split_steps: What a tile and its split cost, in steps.
        stored_element: Storing a tile that no later one hides.
        sent_element, part: Sending sums to other blocks, and waiting for each part.
        start: Setting blocks up, unless the kernel before has left them idle multiprocessors.
        splits_in_clusters: Else each part has a layer of memory, and a second kernel adds those.
    """

    element: float
    line: float = 0
    slowdown: Callable[[Schedule], float] = lambda schedule: 1
    throttling: float = 0
    fetch: float = 0
    fetched_line: float = 0
    multicast: float = 0
    cold_line: float = 0
    l2_line: float = 0
    neighbours: float = 1
    megabyte: float = 0
    tile_steps: float = 0
    split_steps: float = 0
    stored_element: float = 0
    sent_element: float = 0
    part: float = 0
    start: float = 0
    splits_in_clusters: bool = False


_IN_LAYERS = Costs(element=0.0125, line=0.6, split_steps=8)


def waves(count: int, cluster: int, multiprocessors: int) -> int:
    """For so many clusters, of `cluster` blocks each."""
    share = _CLUSTERS.get(cluster, _WHOLE_HOPPER / cluster) / _WHOLE_HOPPER
    return -(-count // max(1, int(share * multiprocessors + 1e-6)))


def blocks(schedule: Schedule, product: Product, multiprocessors: int) -> int:
    """The fewest that need no more waves. The power that idle ones save goes to the others."""
    clusters = schedule.clusters(product)
    if schedule.loops:
        clusters = -(-clusters // waves(clusters, schedule.cluster, multiprocessors))
    return clusters * schedule.cluster


def _slowest(*times: float) -> float:
    return float(sum(time**_SHARPNESS for time in times) ** (1 / _SHARPNESS))


def _share_of_l2(readers: int, together: float) -> float:
    """Of one fetch's cost. So many tiles read the same lines, and so many fetch them `together`."""
    return 1 / min(together, readers) / math.sqrt(max(readers / together, 1))


def _step_ns(
    schedule: Schedule, product: Product, costs: Costs, running: float, busy: float
) -> float:
    """With so many blocks `running`, on the share `busy` of the multiprocessors."""
    (height, columns, down, across, _), (_, m, n, _) = schedule, product
    reading_a, reading_b = math.ceil(n / columns), math.ceil(m / height)
    rows = m / reading_b  # Those beyond the edge are not fetched.
    paired = (costs.neighbours, 1.0) if m > n else (1.0, costs.neighbours)
    sharing_a, sharing_b = paired if schedule.cluster == 1 else (across, down)
    multiplying = costs.element * height * columns + costs.line * (height + columns)
    fetching = costs.fetch + costs.fetched_line * (rows + columns)
    of_l2 = rows * _share_of_l2(reading_a, sharing_a) + columns * _share_of_l2(reading_b, sharing_b)
    # Two kernels that each need over half of the multiprocessors push one another into full GPCs.
    crowding = 1 if busy > 0.5 else busy
    return _slowest(
        multiplying * costs.slowdown(schedule) * (1 + costs.throttling * busy),
        fetching * (1 + costs.multicast * (down * across > 1)),
        costs.cold_line * (rows / reading_a + columns / reading_b) * crowding,
        costs.l2_line * of_l2 * running,
    )


def time_ns(schedule: Schedule, product: Product, costs: Costs, multiprocessors: int) -> float:
    """It leaves out what every schedule costs alike."""
    (batches, m, n, depth_bytes), parts = product, schedule.parts
    pieces = schedule.clusters(product) * schedule.cluster
    cluster = schedule.cluster if costs.splits_in_clusters else 1
    count = waves(pieces // cluster, cluster, multiprocessors)
    if costs.splits_in_clusters and not schedule.loops and count > 1:
        return math.inf  # Nothing would hide one wave's sums behind the next.
    busy = pieces / count / multiprocessors

    steps = math.ceil(depth_bytes / (_STEP_BYTES * parts))
    steps_ns = (steps + costs.tile_steps + costs.split_steps * (parts > 1)) * _step_ns(
        schedule, product, costs, pieces / count, busy
    )
    memory_ns = costs.megabyte * batches * ((m + n) * depth_bytes + 2 * m * n) / 1e6
    each_ns = (costs.stored_element + costs.sent_element * (parts - 1)) / parts
    end_ns = schedule.rows * schedule.columns * each_ns + costs.part * parts * (parts > 1)
    return costs.start * max(0, 2 * busy - 1) + _slowest(count * steps_ns, memory_ns) + end_ns


def fastest(
    choices: Iterable[Schedule], product: Product, costs: Costs, multiprocessors: int
) -> Schedule:
    return min(choices, key=lambda choice: time_ns(choice, product, costs, multiprocessors))


@functools.lru_cache(4096)
def in_layers(tiles: tuple[Tile, ...], product: Product, multiprocessors: int) -> tuple[Tile, int]:
    """The tile and the number of parts, for a kernel whose parts a second kernel adds."""
    is_few = product.tiles(*tiles[0][:2]) < 4 * multiprocessors
    splits = range(1, _MOST_LAYERS + 1) if is_few else [1]
    choices = {Schedule(tile[0], tile[1], parts=p): tile for tile in tiles for p in splits}
    best = fastest(choices, product, _IN_LAYERS, multiprocessors)
    return choices[best], best.parts
