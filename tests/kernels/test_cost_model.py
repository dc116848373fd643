import pytest

from kernellab.kernels.gemm import cost_model, with_cuda
from kernellab.kernels.gemm.cost_model import Product, Schedule

MULTIPROCESSORS = 132


def blocks_for(m, n, k):
    product = Product(1, m, n, 2 * k)
    chosen = with_cuda._plan(product, MULTIPROCESSORS)
    return chosen, chosen.clusters(product) * chosen.cluster


@pytest.mark.parametrize(("m", "n"), [(1536, 1536), (2240, 6656), (640, 5120), (5000, 3000)])
def test_the_last_wave_is_nearly_full(m, n):
    chosen, blocks = blocks_for(m, n, 4096)
    room = -(-blocks // MULTIPROCESSORS) * MULTIPROCESSORS * chosen.rows * chosen.columns
    assert m * n * chosen.parts / room > 0.85


def test_a_deep_product_with_few_tiles_is_split_and_fits_one_wave():
    chosen, blocks = blocks_for(16, 1024, 16384)
    assert chosen.rows == 16
    assert chosen.parts >= 4
    assert 64 <= blocks <= MULTIPROCESSORS


def test_a_tile_too_large_to_loop_has_a_block_of_its_own():
    product = Product(1, 4096, 4096, 8192)
    assert cost_model.blocks(Schedule(192, 256), product, MULTIPROCESSORS) == 22 * 16


def test_large_clusters_do_not_fill_the_gpu():
    assert cost_model.waves(66, 2, MULTIPROCESSORS) == 1
    assert cost_model.waves(33, 4, MULTIPROCESSORS) == 2
    assert cost_model.waves(3, 8, multiprocessors=4) == 3


def test_two_waves_are_made_even():
    product = Product(1, 128, 134 * 128, 4096)
    assert cost_model.blocks(Schedule(128, 128), product, MULTIPROCESSORS) == 67


def test_layers_are_used_only_where_tiles_are_few():
    tiles = ((128, 256, "large"), (64, 128, "small"))
    assert cost_model.in_layers(tiles, Product(1, 8192, 8192, 8192), 132) == (tiles[0], 1)
    assert cost_model.in_layers(tiles, Product(1, 256, 256, 65536), 132)[1] > 8
