"""The portable runtime with no GPU: on a simulated timeline, and on the CPU's memory."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

import kernellab as kl
from kernellab._runtimes.portable import Portable, TorchEventTimer
from kernellab._toolchains.torch_build import TorchBuild

CPU = torch.device("cpu")


class Timeline(TorchFunctionMode):
    """A fake `torch.cuda`. Each request costs the host 2 µs, and streams run side by side."""

    def __init__(self):
        super().__init__()
        self.now, gpu = 0.0, self

        class Stream:
            free_at = 0.0

            def launch(self, time_us):
                gpu.now += 2
                self.free_at = max(self.free_at, gpu.now) + time_us

            def wait_event(self, event):
                gpu.now += 2
                self.free_at = max(self.free_at, event.at)

            def query(self):
                gpu.now += 2
                return self.free_at <= gpu.now

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self, stream=None):
                (stream := stream or gpu.current).launch(1)
                self.at = stream.free_at

            def elapsed_time(self, end):
                assert end.at <= gpu.now
                return (end.at - self.at) / 1e3

        self.current, self.Event = Stream(), Event
        pools = {priority: [Stream() for _ in range(32)] for priority in (0, -1)}
        self._streams = [self.current, *pools[0], *pools[-1]]
        turns = {priority: itertools.cycle(pool) for priority, pool in pools.items()}
        self.Stream = lambda priority=0: next(turns[priority])

    def current_stream(self):
        return self.current

    def synchronize(self):
        self.now = max(self.now, *(stream.free_at for stream in self._streams))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.sum, torch.Tensor.zero_):
            return self.current.launch(1 + args[0].numel() / 1e6)
        return func(*args, **(kwargs or {}))


def time_us(call):
    with Timeline() as gpu:
        return TorchEventTimer(gpu, CPU, "").sample(lambda: call(gpu), lambda _: None).busy_us


@pytest.mark.parametrize("priority", [None, 0, -1])
def test_a_kernel_is_timed_on_any_stream_without_the_hosts_time(priority):
    def call(gpu):
        gpu.now += 500
        (gpu.current if priority is None else gpu.Stream(priority)).launch(50)

    assert time_us(call) == pytest.approx(51)


def test_a_call_that_waits_is_not_charged_for_the_timers_own_loop():
    def call(gpu):
        gpu.current.launch(50)
        gpu.synchronize()

    assert time_us(call) == pytest.approx(53)


def portable(build, **members):
    properties = SimpleNamespace(name="GPU", major=9, minor=4, total_memory=1 << 30)
    properties.multi_processor_count = properties.gpu_subslice_count = 8
    module = SimpleNamespace(set_device=lambda _: None, synchronize=lambda: None, **members)
    module.get_device_properties = lambda _: properties
    return Portable(module, CPU, TorchBuild(build, "1.0")), module


@pytest.mark.parametrize(("build", "sm"), [("cuda", 94), ("rocm", 0), ("xpu", 0)])
def test_only_an_nvidia_gpu_has_a_compute_capability(build, sm):
    info = portable(build)[0].info
    assert (info.kind, info.sm) == (build, sm)


def test_it_poisons_only_the_free_blocks_of_the_default_pool():
    memory = torch.zeros(6, dtype=torch.uint8)

    def segment(pool, *states):
        blocks = [{"address": memory.data_ptr() + at, "size": 2, "state": s} for at, s in states]
        return {"device": None, "segment_pool_id": pool, "blocks": blocks}

    segments = [segment((0, 0), (0, "active_allocated"), (2, "inactive"))]
    segments += [segment((0, 1), (4, "inactive"))]
    with portable("rocm", memory_snapshot=lambda: segments)[0].poisoned_allocator(7):
        assert memory.tolist() == [0, 0, 7, 7, 0, 0]


def test_it_says_so_where_torch_does_not_list_free_blocks():
    with pytest.raises(kl.Unsupported, match="cannot poison free memory"):
        portable("xpu")[0].guard_pages(1)


@pytest.mark.parametrize(("code", "fault"), [(700, "address"), (710, "other")])
def test_a_broken_context_is_told_by_its_error_code(code, fault):
    runtime, module = portable("rocm")
    assert runtime.fault() is None

    def fail():
        error = torch.AcceleratorError("any words")
        error.error_code = code
        raise error

    module.synchronize = fail
    assert runtime.fault() == fault


COUNTING = """
    import os, torch
    from kernellab._runtimes import default_device_before_a_fork

    server = os.getpid()
    torch.version.cuda, torch.version.{version} = None, "1.0"

    for count in (0, 2):
        def device_count():
            assert os.getpid() != server
            return count

        torch.{device}.device_count = device_count
        print(default_device_before_a_fork())
"""


@pytest.mark.parametrize(("version", "device"), [("hip", "cuda"), ("xpu", "xpu")])
def test_the_fork_server_counts_other_makers_gpus_in_a_child(version, device, write, python):
    done = python(write("count.py", COUNTING.format(version=version, device=device)))
    assert done.stdout.split() == ["cpu", device], done.stderr


ROCM_ON_THE_CPU = """
    import time, torch
    from types import SimpleNamespace as Object
    from kernellab._runtimes import cpu
    from kernellab._runtimes.portable import Portable
    from kernellab._toolchains.torch_build import TorchBuild

    class Event:
        def __init__(self, enable_timing): ...
        def record(self, stream=None): self.at = time.perf_counter()
        def elapsed_time(self, end): return 1e3 * (end.at - self.at)

    stream = Object(wait_event=lambda _: None, query=lambda: True)
    gpu = Object(name="MI0", multi_processor_count=8, total_memory=1 << 26)
    module = Object(
        Event=Event, Stream=lambda priority: stream, current_stream=lambda: stream,
        set_device=lambda _: None, synchronize=lambda: None, get_device_properties=lambda _: gpu,
        memory_reserved=int, memory_allocated=int, mem_get_info=lambda: (1 << 32, 1 << 32),
    )
    cpu.open_device = lambda _: Portable(module, torch.device("cpu"), TorchBuild("rocm", "6.4"))
"""


def test_a_bench_keeps_its_sizes_and_names_the_timer_and_the_missing_guard(cli_after, write):
    write(
        "mine.py",
        """
        import torch, kernellab as kl
        add = kl.Problem(torch.add, "a:f32[n] b:f32[n] -> f32[n]", cases={"n": 2**20})
        def right(a, b): return b + a
        def wrong(a, b): return (a + b)[1:]
        """,
    )
    names = ["mine.py:add", "mine.py:right", "mine.py:wrong"]
    options = ["--device", "cpu", "--rounds", 4, "--json", "out.json", "--sizes", 2**20]
    done = cli_after(ROCM_ON_THE_CPU, "bench", *names, *options)
    assert done.returncode == 1, done.stdout + done.stderr
    last = {run.impl: run for run in kl.load("out.json").runs}
    right, wrong = last["mine.py:right"], last["mine.py:wrong"]
    assert (right.verdict, wrong.verdict, right.case) == ("right", "wrong", {"n": 2**20})
    assert "on MI0; torch's events" in done.stdout
    assert "The portable runtime has no guard pages" in done.stdout
