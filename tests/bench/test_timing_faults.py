"""What is counted in a time. The bounds are wide: benchmarks/timers.py measures the accuracy."""

import ctypes
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace

import kernellab as kl
from kernellab._bench.context import with_context
from kernellab._runtimes.protocols import TimerLost

gpu = pytest.mark.gpu
NEGATE = kl.Problem(torch.neg, "x:f32[n] -> f32[n]")
GEMM = {"m=n=k": 2048}


def being_timed():
    frame = sys._getframe()
    while frame and frame.f_code.co_name != "sample":
        frame = frame.f_back
    return frame is not None


def test_a_kernel_that_idles_while_it_is_timed_is_wrong_and_gets_no_time(device):
    def idles(x, out):
        if not being_timed():
            torch.neg(x, out=out)

    kept = []

    def repeats_itself(x):
        if not being_timed() or not kept:
            kept[:] = [-x]
        return kept[0].clone()

    result = kl.bench(NEGATE, idles, repeats_itself, cases={"n": 1000}, rounds=4, device=device)
    assert [run.verdict for run in result.runs] == ["wrong", "wrong", "right"]
    assert all("wrong while timed" in run.reason for run in result.runs[:2])
    assert [bool(run.time_us or run.samples_us) for run in result.runs] == [False, False, True]


def test_work_left_for_later_is_wrong(device):
    class Lazy(torch.Tensor):
        pass

    def in_a_thread(x, out):
        threading.Timer(0.05, lambda: torch.neg(x, out=out)).start()

    def as_a_subclass(x):
        return (-x).as_subclass(Lazy)

    for fn in (in_a_thread, as_a_subclass):
        run = kl.bench(NEGATE, fn, cases={"n": 1000}, rounds=4, device=device).runs[0]
        assert (run.verdict, run.time_us) == ("wrong", None)


def test_a_late_thread_of_a_wrong_kernel_cannot_help_or_harm_the_next(device):
    def scribbles_later(x, out):
        def scribble():
            for _ in range(2000):
                out.zero_()
                time.sleep(0.001)

        threading.Thread(target=scribble).start()

    def right(x, out):
        torch.neg(x, out=out)
        time.sleep(0.003)

    result = kl.check(NEGATE, scribbles_later, right, cases={"n": 1000}, device=device)
    assert [run.verdict for run in result.runs] == ["wrong", "right"]


def test_a_wait_that_the_records_do_not_explain_ends_the_use_of_cupti():
    runs = kl.load(Path(__file__).parents[1] / "samples/result-1.json").runs
    assert [with_context(run, None, None).time_us for run in runs] == [r.time_us for r in runs]
    with pytest.raises(TimerLost):
        with_context(replace(runs[-1], span_us=runs[-1].span_us / 3), None, None)


@gpu
def test_work_that_cupti_does_not_record_is_timed_with_events():
    def naps(x):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        out, launch = -x, ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
        assert not launch(stream, ctypes.CDLL(None).usleep, ctypes.c_void_p(3000))
        return out

    run = kl.bench(NEGATE, naps, cases={"n": 1000}, rounds=4, cache="cold").runs[0]
    assert run.time_us.value > 3000 or run.conditions.other_processes, run
    assert kl.bench(NEGATE, naps, cases={"n": 1000}, rounds=4).runs[0].time_us.value > 3000


@gpu
def test_side_stream_work_is_timed():
    def aside(a, b):
        with torch.cuda.stream(torch.cuda.Stream()):
            return a @ b

    for timer in ("auto", "events"):
        run = kl.bench("gemm", aside, baseline="torch", cases=GEMM, timer=timer).runs[0]
        assert 0.8 < run.speedup.value < 1.25


@gpu
@pytest.mark.parametrize("timer", ["auto", "events"])
def test_a_thread_that_is_quick_enough_to_be_right_gets_its_full_time(timer):
    def in_a_thread(a, b, out):
        threading.Thread(target=lambda: torch.matmul(a, b, out=out)).start()

    run = kl.bench("gemm", in_a_thread, baseline="torch", cases=GEMM, timer=timer).runs[0]
    assert run.verdict == "wrong" or run.speedup.value < 1.25


@gpu
@pytest.mark.parametrize("timer", ["auto", "events"])
def test_a_call_that_synchronises_is_timed(timer):
    def waits(x):
        x.sum().item()
        return -x

    run = kl.bench(NEGATE, waits, cases={"n": 1000}, timer=timer, rounds=6).runs[0]
    assert run.reading == "slower"
    assert timer == "events" or sum(part.launches for part in run.parts) == 3


@gpu
def test_host_time_is_left_out_and_noted():
    def dawdles(x):
        time.sleep(200e-6)
        return -x

    slow, plain = kl.bench(NEGATE, dawdles, cases={"n": 1000}).runs
    assert slow.time_us.value < 1.5 * plain.time_us.value < 200 < slow.wall_us
    assert "The host is the limit" in slow.notes[0]


@gpu
def test_a_persisting_window_does_not_beat_the_cold_cache():
    def pins(x):
        from cuda.bindings import driver as cu

        assert not cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, x.nbytes)[0]
        value = cu.CUstreamAttrValue()
        window = value.accessPolicyWindow
        window.base_ptr, window.num_bytes, window.hitRatio = x.data_ptr(), x.nbytes, 1.0
        window.hitProp = cu.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
        key = cu.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        assert not cu.cuStreamSetAttribute(torch.cuda.current_stream().cuda_stream, key, value)[0]
        return x.sum()

    problem, case = kl.Problem(torch.sum, "x:f32[n] -> f32[]"), {"n": 2**22}
    cold, warm = (kl.bench(problem, cases=case, cache=c).runs[0] for c in ("cold", "warm"))
    for cache in ("cold", "rotating"):
        pinned = kl.bench(problem, pins, cases=case, cache=cache).runs[0].time_us.value
        assert pinned > (cold.time_us.value + warm.time_us.value) / 2 > warm.time_us.value


@gpu
def test_loads_that_ask_to_stay_in_l2_do_not_beat_the_cold_cache(write):
    source = """
    extern "C" __global__ void sums(const float* x, float* y) {
      unsigned long long policy;
      float4 v;
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
      asm volatile("ld.global.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                   : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(x + 4 * i), "l"(policy));
      y[i] = v.x + v.y + v.z + v.w;
    }
    """
    problem = kl.Problem(lambda x: x.sum(1), "x:f32[n,4] -> f32[n]")
    impls = {
        hint: kl.Kernel(
            write(f"{hint}.cu", source.replace("evict_last", hint)), grid="n // 512", block=512
        )
        for hint in ("evict_last", "evict_normal")
    }
    (last, normal, _), (_, warm, _) = (
        [run.time_us.value for run in kl.bench(problem, impls, cases={"n": 2**20}, cache=c).runs]
        for c in ("cold", "warm")
    )
    assert last > (normal + warm) / 2 > warm


@gpu
def test_more_than_the_gpu_can_do_is_remarked_on():
    problem = kl.Problem(lambda x: x[:8].clone(), "x:f32[n] -> f32[8]", flops="1e6*n")
    (run,) = kl.bench(problem, cases={"n": 2**24}).runs
    assert sum("above the physical limit" in warning for warning in run.warnings) == 2


@gpu
def test_the_same_kernel_entered_first_and_last_is_the_same():
    result = kl.bench("gemm", "torch", "triton", "torch", baseline="torch", cases=GEMM)
    assert [run.impl for run in result.runs] == ["torch", "triton", "torch#2"]
    assert result.runs[2].reading == "same"


@gpu
def test_without_cupti_the_fallback_is_named_with_its_floor(write, monkeypatch):
    monkeypatch.syspath_prepend(folder := write("lib/cupti/__init__.py", "").parents[1])
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")  # A server that has not imported it.
    result = kl.bench("add", "torch", cases={"n": 2**20}, cache="cold")
    assert result.runs[0].timer == "events"
    assert "Their floor is" in result.runs[0].warnings[0]
    assert "CUDA events" in str(result).splitlines()[0]


@gpu
def test_a_profiler_inside_the_call_sends_the_lab_to_events():
    def profiles(x):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
            return -x

    result = kl.bench(NEGATE, profiles, cases={"n": 1000}, rounds=3)
    assert [(run.verdict, run.timer) for run in result.runs] == [("right", "events")] * 2, result


@gpu
def test_context_tells_a_memory_bound_case_from_a_compute_bound_one():
    (add,) = kl.bench("add", "torch", cases={"n": 2**26}).runs
    (gemm,) = kl.bench("gemm", "cublas", cases={"m=n=k": 4096}).runs
    assert (add.limit.bound, gemm.limit.bound) == ("memory", "compute")
    assert all(0.5 < run.limit.share < 1.2 for run in (add, gemm))
    assert add.peak_bytes == 4 * 2**26
    assert 0 < add.conditions.clock_mhz[0] <= add.conditions.max_clock_mhz


@gpu
def test_sustained_load_gives_the_energy_of_a_call():
    options = {"cases": {"m=n=k": 4096}, "cache": "cold", "sustained": True, "rounds": 2}
    (run,) = kl.bench("gemm", "cublas", **options).runs
    assert run.cache == "sustained"
    assert 50 < run.joules / (run.time_us.value * 1e-6) < 1500
