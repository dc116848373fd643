"""A schedule that the sources of this folder share. An edit here rebuilds those that import it."""

from exo.stdlib.scheduling import divide_loop, reorder_loops, simplify

ROWS = 4


def with_rows_together(p):
    """Each row of B then serves ROWS rows of C while it is in the cache."""
    p = divide_loop(p, "m #1", ROWS, ["block", "row"], perfect=True)
    p = reorder_loops(p, "row k")
    return simplify(p)
