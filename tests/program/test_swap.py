import time

import pytest
import torch
import torch.nn.functional as F

import kernellab as kl


def fused(self, x):
    return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


def swap(step, target, kernel, **options):
    return kl.swap(step, {target: kernel}, **{"rounds": 2, **options})


def verdicts(result):
    return [run.verdict for run in result.runs if "at" in run.case]


def timed(result, mode="eager"):
    return {run.impl: run for run in result.runs if run.case.get("mode") == mode}


def test_each_shape_is_checked_and_the_step_is_timed_both_ways(program, device):
    module = program(device=device, dtype=torch.bfloat16)
    original = module.Norm.forward
    result = swap(module.generate, "program.Norm.forward", fused)
    assert result, result
    checks = [(run.case["x"], run.count) for run in result.runs if "at" in run.case]
    assert checks == [("bf16[3,20,32]", 2), ("bf16[3,1,32]", 2)]
    assert timed(result)["swapped"].speedup
    assert bool(timed(result, "graph")) == (device == "cuda")
    assert module.Norm.forward is original


def test_the_swapped_side_runs_the_kernel_and_the_other_does_not(program, monkeypatch):
    module, clock = program(), [0]

    def slow(self, x):
        clock[0] += 1000
        return fused(self, x)

    def step():
        clock[0] += 4000
        return module.generate()

    monkeypatch.setattr(time, "perf_counter_ns", lambda: clock[0])
    sides = timed(swap(step, "Norm.forward", slow, rounds=10))
    assert [run.time_us.value for run in sides.values()] == pytest.approx([4, 8])
    assert sides["swapped"].reading == "slower"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wrong_epsilon_is_caught(program, dtype, device):
    def other(self, x):
        return F.rms_norm(x, self.weight.shape, self.weight, 1e-6)

    result = swap(program(device=device, dtype=dtype).generate, "Norm.forward", other)
    assert (result.status, verdicts(result), timed(result)) == (1, ["wrong"] * 2, {})


def test_a_kernel_that_is_wrong_only_in_decoding_is_caught_and_saved(program, tmp_path):
    def kernel(self, x):
        return fused(self, x) if x.shape[1] > 1 else fused(self, x[:1]).expand_as(x).clone()

    module = program()
    result = swap(module.generate, "Norm.forward", kernel, save_failed=tmp_path / "calls")
    assert verdicts(result) == ["right", "wrong"]
    saved = torch.load(tmp_path / "calls/call1.pt", weights_only=True)
    assert torch.equal(saved["args"][0], module.model[0](module.tokens[:, :1]))
    assert torch.equal(saved["weights"]["weight"], module.model[1].norm.weight)


def test_every_layer_is_checked(program):
    module = program()

    def kernel(self, x):
        return fused(self, x) * (1 if self is module.model[1].norm else 2)

    assert "In call 2 from there" in swap(module.generate, "Norm.forward", kernel).runs[0].reason


def test_gradients_are_judged_only_where_the_step_computes_them(program):
    def no_gradient(self, x):
        return F.rms_norm(x, self.weight.shape, self.weight.detach(), self.eps)

    module = program("forward = lambda: model(tokens)")
    assert swap(module.forward, "Norm.forward", no_gradient)
    assert (
        "gradient of self_weight" in swap(module.train, "Norm.forward", no_gradient).runs[0].reason
    )


def test_training_is_left_as_after_one_step(program, device):
    source = "model.extend([torch.nn.BatchNorm1d(20).to(DEVICE), torch.nn.Dropout()])"
    swapped = program(source, device)
    assert swap(swapped.train, "Norm.forward", fused)
    swapped.train()
    plain = program(source, device)
    plain.train()
    plain.train()
    torch.testing.assert_close(swapped.model.state_dict(), plain.model.state_dict())


CACHED = """
    class Cache:
        rows = torch.zeros(0, 32)

    def remember(x, cache):
        cache.rows = torch.cat([cache.rows, x])
        return cache.rows.sum(0)

    cache, x = Cache(), torch.randn(2, 32)
    cache.rows = torch.randn(5, 32)
    growing = lambda: remember(x, cache)

    def cropped():
        remember(x, cache)
        cache.rows = cache.rows[:5]
"""


def test_what_a_call_does_to_an_object_is_judged_and_done_once(program):
    def forgets(x, cache):
        total, cache.rows = cache.rows.sum(0) + x.sum(0), torch.cat([cache.rows, 0 * x])
        return total

    module = program(CACHED)
    assert swap(module.cropped, "remember", module.remember)
    assert verdicts(swap(module.cropped, "remember", forgets)) == ["wrong"]
    assert len(module.cache.rows) == 5


def test_a_step_that_grows_is_refused(program):
    module = program(CACHED)
    with pytest.raises(kl.UsageError, match=r"other work at each run: cat of \[\[7, 32"):
        swap(module.growing, "remember", module.remember)


def test_a_change_that_comes_only_now_and_then_is_reported(program):
    module = program("""
        runs = []
        def step():
            runs.append(model(tokens))
            if len(runs) == 6:
                model[0].weight.data.mul_(2)
    """)
    with pytest.raises(kl.UsageError, match="A later run of step changed tensors"):
        swap(module.step, "Norm.forward", fused)


def test_buffers_are_judged(program):
    def frozen(self, x):
        return F.batch_norm(x, None, None, self.weight, self.bias, True)

    module = program("norm = torch.nn.BatchNorm1d(20); step = lambda: norm(model[0](tokens))")
    assert verdicts(swap(module.step, "torch.nn.BatchNorm1d.forward", frozen)) == ["wrong"]
    assert "forward" not in vars(torch.nn.BatchNorm1d)


def test_an_assignment_to_a_buffer_is_judged(program):
    def assigning(self, x):
        self.total = self.total + x.sum()
        return 2 * x

    module = program("""
        class Summing(torch.nn.Module):
            def forward(self, x):
                self.total = self.total + x.sum()
                return x + x
        summing = Summing()
        summing.register_buffer("total", torch.zeros(()))
        step = lambda: summing(model[0](tokens).detach())
    """)
    for kernel, verdict in ((assigning, "right"), (lambda self, x: 2 * x, "wrong")):
        assert verdicts(swap(module.step, "Summing.forward", kernel)) == [verdict]


def test_buffers_and_gradients_are_judged_together(program):
    def updating(self, x, weight=None):
        self.num_batches_tracked.add_(1)
        weight = self.weight if weight is None else weight
        return F.batch_norm(x, self.running_mean, self.running_var, weight, self.bias, True)

    module = program("""
        norm = torch.nn.BatchNorm1d(20)
        step = lambda: norm(model[0](tokens)).sin().sum().backward()
    """)
    kernels = {
        updating: "right",
        lambda self, x: updating(self, x, self.weight.detach()): "wrong",
        lambda self, x: F.batch_norm(x, None, None, self.weight, self.bias, True): "wrong",
    }
    for swaps, (kernel, verdict) in enumerate(kernels.items(), 1):
        assert verdicts(swap(module.step, "torch.nn.BatchNorm1d.forward", kernel)) == [verdict]
        assert module.norm.num_batches_tracked == swaps


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "enable_grad"])
def test_a_new_models_ones_and_zeros_hide_no_fault(program, mode, device):
    layer_norm = F.layer_norm
    module = program(
        f"""
        norm = torch.nn.LayerNorm(32, device=DEVICE)
        step = torch.{mode}()(lambda: norm(model[0](tokens)))
        """,
        device=device,
    )
    kernels = {
        "torch.nn.LayerNorm.forward": lambda self, x: layer_norm(x, [32], self.weight),
        "torch.nn.functional.layer_norm": lambda x, n, w, b, eps: layer_norm(x, n, None, b, eps),
    }
    for target, kernel in kernels.items():
        (run,) = swap(module.step, target, kernel).runs
        assert (run.verdict, "weights that are constant" in run.reason) == ("wrong", True)
    assert swap(module.step, target, lambda x, n, w, b, eps: layer_norm(x, n, eps=eps) * w + b)
    assert (module.norm.weight == 1).all()
    assert not module.norm.bias.any()


def test_a_table_that_the_target_returns_is_left_whole(program):
    module = program("""
        table = torch.randn(20)
        positions = lambda x: table[: x.shape[1]]
        step = lambda: tokens + positions(tokens)
    """)
    before = module.table.clone()
    assert swap(module.step, "program.positions", module.positions)
    assert torch.equal(module.table, before)


@pytest.mark.parametrize(
    ("target", "kernel", "count"),
    [
        ("torch.nn.functional.silu", lambda x: x * x.sigmoid(), 4),
        ("torch.nn.functional.silu", lambda x: F.silu(x), 4),
        ("torch.nn.functional.linear", lambda x, w, b: x @ w.T + b, 8),
        ("torch.Tensor.square", lambda x: x * x, 4),
        ("program.model.1.norm.forward", fused, 2),
        ("Held.negated", lambda x: 0 - x, 1),
    ],
)
def test_targets_of_each_kind(program, target, kernel, count):
    module = program("""
        class Held:
            negated = staticmethod(lambda x: -x)
        step = lambda: Held().negated(generate()[0])
    """)
    result = swap(module.step, target, kernel)
    assert result, result
    assert sum(run.count or 0 for run in result.runs) == count
    assert module.Held().negated(1) == -1


@pytest.mark.parametrize(
    ("source", "target", "said"),
    [
        ("step = generate", "torch.nn.functional.gelu", "never calls"),
        ("step = generate", "Norm.forwrd", "Did you mean 'forward'"),
        ("step = generate", "nowhere.f", "loaded no module"),
        ("step = generate", "program.Norm", "Name its method"),
        ("step = generate", "a b", "is no target"),
        (
            "from torch.nn.functional import silu\nstep = lambda: silu(generate()[0])",
            "torch.nn.functional.silu",
            r"program.py:\d+ calls torch.nn.functional.silu by a name that was bound earlier",
        ),
        (
            "held = F.gelu\nstep = lambda: F.gelu(held(generate()[0]))",
            "torch.nn.functional.gelu",
            "bound earlier",
        ),
        (
            "held = model[1].norm.forward\nstep = lambda: held(generate()[0].clone())",
            "Norm.forward",
            "bound earlier",
        ),
    ],
)
def test_a_target_that_a_swap_would_miss_is_an_error(program, source, target, said):
    originals = F.silu, F.gelu
    with pytest.raises(kl.UsageError, match=said):
        swap(program(source).step, target, lambda *args: args[-1])
    assert (F.silu, F.gelu) == originals


def test_a_target_within_another_is_an_error_once_it_is_bypassed(program):
    kernels = {"Norm.forward": fused, "torch.rsqrt": lambda x: x**-0.5}
    with pytest.raises(kl.UsageError, match=r"did not call torch\.rsqrt"):
        kl.swap(program().generate, kernels, rounds=2)


def test_the_target_is_put_back_after_ctrl_c(program):
    def interrupted(self, x):
        raise KeyboardInterrupt

    module = program()
    original = module.Norm.forward
    with pytest.raises(KeyboardInterrupt):
        swap(module.generate, "Norm.forward", interrupted)
    assert module.Norm.forward is original


def test_a_refused_shape_gives_status_3_and_no_time(program):
    def kernel(self, x):
        assert x.shape[1] > 1
        return fused(self, x)

    result = swap(program().generate, "Norm.forward", kernel)
    assert (result.status, verdicts(result), timed(result)) == (3, ["right", "unsupported"], {})


def test_a_layout_that_breaks_the_model_is_the_kernels_fault(program):
    module = program("step = lambda: rotate(model[0](tokens)).view(-1)")
    original = module.rotate
    [run] = swap(module.step, "rotate", lambda x: original(x).mT.contiguous().mT).runs
    assert run.verdict == "crashed"
    assert "Look at their strides" in run.reason


def test_compiled_code_runs_the_kernel_too(program):
    module = program("""
        seen = []
        def backend(graph, inputs):
            seen.append(graph.code)
            return graph
        compiled = torch.compile(model, backend=backend)
        step = torch.no_grad()(lambda: compiled(tokens))
        step()
    """)
    assert swap(module.step, "Norm.forward", fused)
    assert sorted("rms_norm" in code for code in module.seen[1:]) == [False, True]
    module.step()
    assert "rms_norm" not in module.seen[3]


MODEL = """
    import torch
    from helper import x
    def activation(x):
        return x.relu()
    step = lambda: activation(x)
"""


def test_a_crash_costs_only_the_worker(write, cli):
    write("model.py", MODEL)
    write("helper.py", "import torch\nx = torch.randn(8)")
    write("mine.py", "import ctypes\nkernel = lambda x: ctypes.string_at(0)")
    done = cli(
        "swap",
        "model.py:step",
        "model.activation=mine.py:kernel",
        "--rounds",
        2,
        "--json",
        "r.json",
    )
    assert done.returncode == 1
    assert "SIGSEGV" in kl.load("r.json").runs[0].reason


def test_a_kernel_never_gets_the_models_helper(write, cli):
    write("model.py", MODEL)
    write("helper.py", "import torch\nx = torch.arange(8.0) - 4\nrelu = torch.relu")
    write("new/helper.py", "relu = abs")
    write("new/early.py", "from helper import relu\nkernel = lambda x: relu(x)")
    write("new/late.py", "def kernel(x):\n    from helper import relu\n    return relu(x)")
    assert cli("swap", "model.py:step", "activation=new/early.py:kernel").returncode == 1
    late = cli("swap", "model.py:step", "activation=new/late.py:kernel")
    assert (late.returncode, "Import it at the top" in late.stderr) == (2, True)


def test_a_late_call_at_one_site_is_checked_too():
    xs = [torch.ones(8)] * 64 + [-torch.ones(8)]

    def step():
        return [torch.nn.functional.relu(x) for x in xs]

    [run] = swap(step, "torch.nn.functional.relu", lambda x: x.clone()).runs
    assert (run.verdict, run.reason[:10]) == ("wrong", "In call 65")


def test_a_modules_counter_is_judged_and_its_growing_state_is_not_passed(program):
    module = program("""
        class Ticking(torch.nn.Module):
            def forward(self, x):
                self.seen += len(x) if type(self.seen) is int else [x]
                return x + x
        ticking, start = Ticking(), [0]
        def step():
            ticking.seen = start[0] * 1
            return ticking(model[0](tokens).detach())
    """)
    original = module.Ticking.forward
    assert verdicts(swap(module.step, "Ticking.forward", lambda s, x: original(s, x))) == ["right"]
    assert module.ticking.seen == len(module.tokens)
    assert verdicts(swap(module.step, "Ticking.forward", lambda s, x: 2 * x)) == ["wrong"]
    module.start[0] = []
    assert verdicts(swap(module.step, "Ticking.forward", lambda s, x: 2 * x)) == ["unsupported"]
