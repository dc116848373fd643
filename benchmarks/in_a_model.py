"""`trace` beside torch's profiler, and `swap` beside the same edit by hand, on a Llama.

python benchmarks/in_a_model.py [swap] [trace]

Needs transformers, and on a GPU liger-kernel. The weights are random. With no GPU it uses a tiny
model and torch's own rms_norm, which only exercises the script.
"""

import statistics
import sys
import time
from contextlib import ExitStack
from unittest import mock

import torch
import torch.nn.functional as F
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama as llama

import kernellab as kl

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
WIDTH, TOKENS, PAIRS = (4096, 1024, 100) if ON_GPU else (128, 32, 10)


def steps():
    config = LlamaConfig(
        hidden_size=WIDTH,
        intermediate_size=7 * WIDTH // 2,
        vocab_size=8 * WIDTH,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
    )
    with torch.device(DEVICE):
        model = LlamaForCausalLM(config).bfloat16()
        tokens = torch.randint(config.vocab_size, (4, TOKENS))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    with torch.no_grad():
        cache = model(tokens).past_key_values

    @torch.no_grad()
    def prefill():
        return model(tokens, use_cache=False).logits

    @torch.no_grad()
    def decode():
        model(tokens[:, :1], past_key_values=cache)
        cache.crop(-1)

    def train():
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return prefill, decode, train


def norm(self, x, eps=None):
    if not ON_GPU:
        return F.rms_norm(x, self.weight.shape, self.weight, eps or self.variance_epsilon)
    from kernellab.kernels.rms_norm.with_triton import rms_norm

    return rms_norm(x.flatten(0, -2), self.weight, eps or self.variance_epsilon).view_as(x)


def kernels():
    found = {(llama.LlamaRMSNorm, "forward"): norm}
    if ON_GPU:
        from liger_kernel.transformers.swiglu import LigerSwiGLUMLP

        found[llama.LlamaMLP, "forward"] = LigerSwiGLUMLP.forward
    return found


def seconds(step, patches):
    with ExitStack() as stack:
        for (owner, name), kernel in patches.items():
            stack.enter_context(mock.patch.object(owner, name, kernel))
        torch.get_device_module(DEVICE).synchronize()
        start = time.perf_counter()
        step()
        torch.get_device_module(DEVICE).synchronize()
        return time.perf_counter() - start


def by_hand(step):
    ratios = []
    for pair in range(PAIRS):
        sides = [{}, kernels()][:: 1 if pair % 2 else -1]
        times = {bool(side): seconds(step, side) for side in sides}
        ratios.append(times[False] / times[True])
    return statistics.median(ratios)


def profiled_us(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        seconds(step, {})
    on_gpu = (e for e in profiler.events() if e.device_type == torch.autograd.DeviceType.CUDA)
    return sum(event.device_time for event in on_gpu if not event.is_user_annotation)


def swapping(prefill, decode, train):
    swaps = {f"{owner.__name__}.{name}": kernel for (owner, name), kernel in kernels().items()}
    for step in (prefill, decode):
        print(result := kl.swap(step, swaps, precision="0.3%"))
        assert result
        print(f"By hand, eagerly: {by_hand(step):.3f}×\n")
    faults = {
        "a wrong epsilon": lambda self, x: norm(self, x, 1e-6),
        "a fault in decoding": lambda self, x: norm(self, x if x.shape[1] > 1 else x.roll(1, 0)),
    }
    for name, kernel in faults.items():
        result = kl.swap(lambda: (prefill(), decode()), {"LlamaRMSNorm.forward": kernel})
        print(f"{name}: {' '.join(run.verdict for run in result.runs)}")


def tracing(*steps):
    known_us = {}
    for step in steps:
        print(f"\n{(trace := kl.trace(step))}")
        known_us[step] = sum(each.time_us for each in trace.operations if each.kind != "other")
    for step in steps if ON_GPU else ():  # torch's profiler comes last: it takes CUPTI over.
        share = known_us[step] / statistics.median(profiled_us(step) for _ in range(3))
        print(f"The operations of {step.__name__} hold {share:.1%} of the profiler's time.")


def main():
    made = steps()
    for name, part in (("swap", swapping), ("trace", tracing)):
        if name in (sys.argv[1:] or [name]):
            part(*made)


if __name__ == "__main__":
    main()
