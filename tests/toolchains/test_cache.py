from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kernellab._toolchains.cache import builds_folder, cached

PRODUCTS = {"cubin": b"code" * 100}


def test_many_who_ask_at_once_build_once():
    build = mock.Mock(return_value=PRODUCTS)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: cached("key", build), range(8))) == [PRODUCTS] * 8
    assert build.call_count == 1


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:50], lambda raw: raw.replace(b"code", b"coda")]
)
def test_a_damaged_entry_is_built_again(damage):
    cached("key", lambda: PRODUCTS)
    entry = builds_folder() / "key"
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: {"cubin": b"fresh"}) == {"cubin": b"fresh"}


def test_a_cache_that_cannot_be_written_only_costs_time(write, monkeypatch):
    monkeypatch.setenv("KERNELLAB_CACHE", str(write("a_file", "")))
    assert cached("key", lambda: PRODUCTS) == PRODUCTS
