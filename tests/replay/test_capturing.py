"""From a launch to a bundle and back, on a GPU made of the host's memory."""

import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab._api.capturing import scrubbed
from kernellab._model.capture import Request
from kernellab._model.errors import Unsupported, UsageError
from kernellab._model.replay import Tolerance
from kernellab._replay.bundle.folder import read_bundle
from kernellab._replay.bundle.manifest import NOWHERE, relocated
from kernellab._replay.capture.memory_map import Block, MemoryMap, Tensor, blocks_of
from kernellab._replay.capture.tracing import Trace
from kernellab._report.captures import outcome

EXACT = "It gives the expected outputs bit for bit."
POOL = 0x7F12_0000_0000
SAME_ABI = 'struct J { int n; float* x; long s; float* y; }; extern "C" __global__ void %s(J j) {}'


def only(tally):
    [saved] = tally.saved
    return Path(saved.folder)


def traced(addresses, blocks, tensors=(), memory=None):
    def read(address, nbytes):
        return (memory or {}).get(address, np.ones(nbytes, np.uint8)).copy()

    values = [struct.pack("Q", address) for address in addresses]
    return Trace(values, MemoryMap(blocks, tensors, lambda _: None), read)


def test_pointers_inside_a_struct_are_moved(bundle, card, replayed):
    for tensor in card.allocations:
        tensor.fill_(float("nan"))
    [run] = replayed(bundle)
    assert (run.verdict, run.notes) == ("right", [EXACT])
    manifest = read_bundle(bundle).manifest
    assert [(b.name, b.dtype, bool(b.changed)) for b in manifest.buffers] == [
        ("arg0_8", "f32", False),
        ("arg0_24", "f32", True),
    ]
    assert manifest.arguments[0].value == struct.pack("iPqP", 64, 0, 1, 0).hex()
    assert "conftest.py" in manifest.origin.stack[-1]
    assert "/" not in "".join(manifest.origin.stack)


@pytest.mark.parametrize("whole", [False, True])
def test_a_view_brings_nothing_of_its_neighbours(card, replayed, whole):
    flat, tally = card.new([-1.5] * 100_000), card.capture(whole=whole)
    x, y = flat[1001:1201:2].copy_(torch.arange(100)), flat[70_003:70_103].zero_()
    flat[1002:1200:2] = 0
    card.scale(x, y)
    bundle = read_bundle(only(tally))
    held = np.concatenate([array.view(np.float32) for array in bundle.before.values()])
    assert (-1.5 in held) == whole
    assert (len(held) > 100_000 - 1) if whole else (len(held) < 300 + 2 * 64)
    assert bundle.manifest.buffers[0].views[0].strides == [2]
    assert replayed(only(tally))[0].notes == [EXACT]


def test_views_that_overlap_still_alias(card, replayed):
    flat, tally = card.new(range(100)), card.capture()
    x, y = flat[10:60], flat[30:80]
    card.scale(x, y)
    manifest = read_bundle(only(tally)).manifest
    first, second = manifest.arguments[0].pointers
    assert (len(manifest.buffers), second.offset - first.offset) == (1, 80)
    assert replayed(only(tally))[0].notes == [EXACT]


def test_pointers_stored_in_memory_are_followed(card, replayed):
    rows = [card.new([value] * 8) for value in (3, 5, 8)]
    table, out = card.new([row.data_ptr() for row in rows], torch.int64), card.new([0] * 3)
    tally = card.capture()
    card.launch("gather", *(struct.pack("P", t.data_ptr()) for t in (table, out)), b"\3\0\0\0")
    for row in rows:
        row.zero_()
    assert len(read_bundle(only(tally)).before) == 5
    assert replayed(only(tally))[0].notes == [EXACT]


@pytest.mark.parametrize("words", [1, 2**18])
def test_a_pointer_that_the_kernel_writes_is_compared_as_one(card, replayed, words):
    slot, x, tally = card.new([0] * words, torch.int64), card.new([1, 2]), card.capture()
    card.launch("point", *(struct.pack("P", t.data_ptr()) for t in (slot, x)))
    [run] = replayed(only(tally))
    assert (run.notes, run.warnings[1:]) == ([EXACT], [])
    card.kernels["point"] = lambda *_: None
    assert replayed(only(tally))[0].verdict == "wrong"


def test_constants_are_kept_and_other_variables_doubted(card, replayed):
    card.variables = {"factor": struct.pack("f", 5), "calls": struct.pack("i", 9)}
    tally = card.capture()
    card.scale(card.new([1, 2]), card.new([0, 0]))
    [run] = replayed(only(tally))
    assert run.notes == [EXACT]
    assert "The program has changed calls in" in run.warnings[0]


def test_memory_on_the_host_casts_doubt_on_the_time(card):
    x, tally = card.new([1, 2]), card.capture()
    card.on_host = [x.data_ptr()]
    card.scale(x, card.new([0, 0]))
    assert "'arg0_8' lay on the host" in tally.saved[0].doubts[0]


def test_a_launch_that_faults_is_saved_without_outputs(card, replayed):
    card.fault, tally = "CUDA error: an illegal memory access", card.capture()
    card.scale(card.new([1, 2]), card.new([0, 0]))
    assert "ended in a fault" in tally.saved[0].doubts[0]
    [run] = replayed(only(tally))
    assert EXACT not in run.notes
    assert any("illegal memory access" in warning for warning in run.warnings)


def test_a_replay_that_differs_is_wrong_and_says_what_may_be_missing(bundle, card, replayed):
    scale = card.kernels["scale"]
    card.kernels["scale"] = lambda job: scale(job, 2.5)
    [run] = replayed(bundle)
    assert run.verdict == "wrong"
    assert "'arg0_24'" in run.reason
    assert "--whole" in run.reason


def test_rebuilt_cubins_are_judged_against_the_capture(bundle, card, build, replayed, tmp_path):
    scale, doing = card.kernels["scale"], {}
    for name, factor in (("same", 2), ("rounded", 2.0000003), ("off", 2.01)):
        (path := tmp_path / f"{name}.cubin").write_bytes(build(SAME_ABI % name))
        doing[path] = lambda job, factor=factor: scale(job, factor)
    runs = replayed(bundle, doing)
    assert [run.verdict for run in runs] == ["right", "right", "right", "wrong"]
    assert runs[1].notes == [EXACT]
    assert "not the same bit for bit" in runs[2].notes[0]
    assert replayed(bundle, doing, tolerance=Tolerance(0.01, 0))[3].verdict == "right"


def test_an_output_that_held_its_answer_does_not_let_idleness_pass(card, build, replayed, tmp_path):
    x, y, tally = card.new(range(64)), card.new([0] * 64), card.capture(skip=1)
    for _ in range(2):
        card.scale(x, y)
    assert not read_bundle(only(tally)).after
    (idle := tmp_path / "idle.cubin").write_bytes(build(SAME_ABI % "same"))
    own, other = replayed(only(tally), {idle: lambda job: None})
    assert (own.notes, other.verdict) == ([EXACT], "wrong")
    assert "with the outputs cleared" in other.reason


def test_a_launch_without_effect_is_said_to_prove_nothing(card, replayed):
    zeros, tally = card.new([0] * 8), card.capture()
    card.scale(zeros, zeros)
    [run] = replayed(only(tally))
    assert ("changed nothing" in run.warnings[-1], run.cause) == (True, "no-inputs")


def test_an_output_of_unknown_type_can_be_given_one(card, replayed):
    x, y, tally = card.new(range(1, 65)), card.new([0] * 64), card.capture()
    disguise = y.view(torch.int32)  # Two types at one address tell nothing.
    card.scale(x, disguise)
    scale = card.kernels["scale"]
    card.kernels["scale"] = lambda job: scale(job, 2.0000003)
    assert "--dtype" in replayed(only(tally))[0].reason
    assert replayed(only(tally), dtype="f32")[0].verdict == "right"


def test_expected_files_and_outputs(bundle, replayed, tmp_path):
    torch.save(2 * torch.arange(1.0, 65), right := tmp_path / "right.pt")
    torch.save(torch.ones(64), wrong := tmp_path / "wrong.pt")
    torch.save(torch.ones(3), short := tmp_path / "short.pt")
    assert replayed(bundle, expected=[right], out=str(tmp_path / "out"))[0].verdict == "right"
    assert torch.load(tmp_path / "out/arg0_24.pt")[-1] == 128
    assert replayed(bundle, expected=[wrong])[0].verdict == "wrong"
    with pytest.raises(UsageError, match="Size mismatch"):
        replayed(bundle, expected=[short])
    with pytest.raises(UsageError, match="Did you mean 'arg0_24'"):
        replayed(bundle, outputs=["arg_24"])


def test_kernel_skip_and_count_choose_the_launches(card):
    x, y, slot = card.new([0]), card.new([0]), card.new([0], torch.int64)
    tally = card.capture(kernel="^SCA", skip=2, count=2)
    for step in range(6):
        card.launch("point", *(struct.pack("P", t.data_ptr()) for t in (slot, x)))
        card.scale(x.fill_(step), y, in_graph=step == 0)
    bundles = [read_bundle(Path(saved.folder)) for saved in tally.saved]
    assert [b.before["arg0_8"].view(np.float32)[-1] for b in bundles] == [3, 4]
    assert [Path(saved.folder).name for saved in tally.saved] == ["001-scale", "002-scale"]
    assert (card.listener.is_done, tally.in_graphs) == (True, 1)


@pytest.mark.parametrize(
    ("options", "in_graph", "said"),
    [
        ({"kernel": "softmax"}, False, "These ran: scale."),
        ({"skip": 5}, False, "5 launches were to be skipped, and 1 ran"),
        ({}, True, "into a CUDA graph"),
    ],
)
def test_an_empty_capture_says_why(card, options, in_graph, said):
    tally = card.capture(**options)
    card.scale(card.new([1]), card.new([0]), in_graph=in_graph)
    assert said in "\n".join(outcome(tally, Request(out="x", **options)))


def test_a_cubin_that_was_not_seen_is_said(card):
    card.cubin = b""
    tally = card.capture()
    card.scale(card.new([1]), card.new([0]))
    assert "did not hand over its cubin" in tally.refused[0]
    assert not card.out.exists()


def test_blocks_of_a_pool_are_apart_and_a_freed_one_is_not_saved():
    sizes = [("active_allocated", 1000, 1024), ("inactive", 77, 512), ("active_allocated", 4, 512)]
    blocks, start = [], POOL
    for state, requested, size in sizes:
        blocks.append({"address": start, "state": state, "requested_size": requested, "size": size})
        start += size
    trace = traced([POOL + 1000, POOL + 1100, 12345], blocks_of([{"blocks": blocks}]))
    assert {name: len(array) for name, array in trace.before.items()} == {"arg0": 1000}
    assert trace.untraced == ["argument 1"]
    moved = [relocated(argument, {"arg0": 1 << 40}) for argument in trace.arguments]
    assert struct.unpack("3Q", b"".join(moved)) == ((1 << 40) + 1000, NOWHERE, 12345)


def test_pairs_of_integers_are_not_taken_for_pointers():
    ids = np.random.default_rng(0).integers(1, 32_000, 1024, np.int32)
    ids[500:502] = 8192, POOL >> 32
    blocks = [Block(POOL + at, POOL + at + 4096, POOL + at + 4096) for at in (0, 8192)]
    assert list(traced([POOL], blocks, memory={POOL: ids.view(np.uint8)}).before) == ["arg0"]


def test_too_much_memory_is_refused_before_it_is_read():
    with pytest.raises(Unsupported, match=r"can reach 64\.0 GiB"):
        traced([POOL], [Block(POOL, POOL + 2**36, POOL + 2**36)])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 1000), st.booleans()), min_size=1))
def test_every_pointer_finds_its_bytes_and_its_alignment_again(views):
    pool = np.random.default_rng(0).integers(1, 256, 4096, np.uint8)
    known = [Tensor(POOL + a, POOL + a + n, "float32", [n], [1]) for a, n, live in views if live]
    memory = MemoryMap([Block(POOL, POOL + 4096, POOL + 4096)], known, lambda _: None)
    values = [struct.pack("Q", POOL + start) for start, _, _ in views]
    trace = Trace(values, memory, lambda at, n: pool[at - POOL : at - POOL + n].copy())
    for (start, nbytes, live), argument in zip(views, trace.arguments, strict=True):
        [pointer] = argument.pointers
        nbytes = nbytes if live else 1
        found = trace.before[pointer.buffer][pointer.offset : pointer.offset + nbytes]
        assert np.array_equal(found, pool[start : start + nbytes])
        assert pointer.offset % 256 == start % 256


def test_scrubbing_leaves_only_what_the_kernel_reads(card, replayed):
    secret = -1234.5
    row, out, bystander = card.new([3]), card.new([secret] * 80), card.new([secret] * 8)
    table, tally = card.new([row.data_ptr(), bystander.data_ptr()], torch.int64), card.capture()
    card.launch("gather", *(struct.pack("P", t.data_ptr()) for t in (table, out)), b"\1\0\0\0")
    memory = only(tally) / "memory.safetensors"
    assert struct.pack("f", secret) in memory.read_bytes()
    saved = scrubbed(tally.saved[0])
    assert (saved.is_scrubbed, list(card.out.iterdir())) == (True, [only(tally)])
    assert struct.pack("f", secret) not in memory.read_bytes()
    assert read_bundle(only(tally)).after["arg1"].tobytes() == struct.pack("f", 3).lstrip(b"\0")
    assert replayed(only(tally))[0].notes == [EXACT]


def test_scrubbing_keeps_what_is_updated_in_place(card, replayed):
    x, tally = card.new(range(1, 65)), card.capture()
    card.scale(x, x)
    before = read_bundle(only(tally)).before["arg0_8"]
    assert scrubbed(tally.saved[0]).is_scrubbed
    assert np.array_equal(read_bundle(only(tally)).before["arg0_8"], before)


def test_scrubbing_shows_an_output_that_held_its_answer(card, replayed):
    x, y, tally = card.new(range(1, 65)), card.new(range(2, 130, 2)), card.capture()
    card.scale(x, y)
    scrubbed(tally.saved[0])
    bundle = read_bundle(only(tally))
    assert (list(bundle.after), bundle.before["arg0_24"].any()) == (["arg0_24"], False)


@pytest.mark.parametrize(("factor", "said"), [(2.0000003, "from run to run"), (3, "was 'wrong'")])
def test_a_bundle_that_does_not_replay_exactly_is_kept_and_doubted(card, replayed, factor, said):
    x, y, tally = card.new(range(1, 65)), card.new([7] * 64), card.capture()
    card.scale(x, y)
    scale, before = card.kernels["scale"], (only(tally) / "bundle.json").read_bytes()
    card.kernels["scale"] = lambda job: scale(job, factor)
    saved = scrubbed(tally.saved[0])
    assert (saved.is_scrubbed, said in saved.doubts[0]) == (False, True)
    assert (only(tally) / "bundle.json").read_bytes() == before
