import importlib.util
import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

import kernellab as kl
from kernellab._formats.suites import definitions
from kernellab._formats.suites.execbench_inputs import named_input

DEFINITION = {
    "name": "gate",
    "axes": {
        "T": {"type": "var"},
        "width": {"type": "const", "value": 64},
        "both": {"type": "expr", "expression": "2 * width"},
    },
    "inputs": {
        "x": {"shape": ["T", "both"], "dtype": "float32"},
        "norm_weight": {"shape": ["width"], "dtype": "float32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["T", "width"], "dtype": "float32"}},
    "reference": "def run(x, w, scale):\n    return x[:, :64] * x[:, 64:].sigmoid() * w * scale\n",
}
RIGHT = "x[:, :64] * x[:, 64:].sigmoid() * w * scale"


def workload(rows, **more):
    inputs = {"x": {"type": "random"}, "scale": {"type": "scalar", "value": 0.5}}
    return {"uuid": str(rows), "axes": {"T": rows}, "inputs": inputs, **more}


@pytest.fixture
def save(write):
    def save(name, *values):
        return write(name, "\n".join(json.dumps(value) for value in values))

    return save


@pytest.fixture
def gate(save):
    save("gate/definition.json", DEFINITION)
    save("gate/workload.jsonl", workload(40))


@pytest.fixture
def solve(save):
    def solve(name, sources, entry="main.py::run", definition="gate", **spec):
        sources = {"main.py": sources} if isinstance(sources, str) else sources
        listed = [{"path": path, "content": text} for path, text in sources.items()]
        spec = {"entry_point": entry, **spec}
        save(name, {"name": name, "definition": definition, "spec": spec, "sources": listed})
        return name

    return solve


def filling(statement):
    return f"def run(x, w, scale, y):\n    {statement}\n"


def test_each_workload_is_a_case_and_solutions_beside_it_are_found(gate, save, solve, device):
    save("gate/workload.jsonl", workload(3), workload(40))
    solve("gate/fills.json", filling(f"y.copy_({RIGHT})"))
    returning = f"def run(x, w, scale):\n    return {{'y': {RIGHT}}}\n"
    solve("gate/returns.json", returning, definition="old name", destination_passing_style=False)
    result = kl.check("gate", strict=True, device=device)
    assert result.ok
    assert [(run.case, run.impl) for run in result.runs] == [
        ({"T_": rows, "scale": 0.5}, f"gate/{name}.json")
        for rows in (3, 40)
        for name in ("fills", "returns")
    ]
    assert kl.check("gate", "gate/fills.json", cases="T_=7 scale=2", device=device)


def test_one_wrong_element_in_a_hundred_passes_only_the_suite(gate, solve):
    [run] = kl.check("gate", solve("s.json", filling(f"y.copy_({RIGHT})[-1, -9:] = 7"))).runs
    assert (run.verdict, run.suite_verdict) == ("wrong", "right")
    assert "SOL-ExecBench's own check passes it" in run.reason


def test_the_workloads_tolerance_is_the_precision(gate, save, solve):
    in_half = solve("s.json", filling(f"y.copy_(({RIGHT}).half())"))
    assert kl.check("gate", in_half, strict=True)
    save("gate/workload.jsonl", workload(40, tolerance={"max_rtol": 1e-6, "max_atol": 1e-6}))
    [run] = kl.check("gate", in_half).runs
    assert (run.verdict, run.suite_verdict) == ("wrong", "wrong")


def test_relying_on_the_suites_ones_or_zeros_fails_outside_its_range(gate, solve):
    no_weight = solve("a.json", filling(f"y.copy_({RIGHT.replace('* w', '')})"))
    solutions = [no_weight, solve("b.json", filling(f"y += {RIGHT}"))]
    assert {run.verdict for run in kl.check("gate", solutions).runs} == {"wrong"}
    result = kl.check("gate", solutions, strict=False)
    assert result.ok
    assert all("FAILS outside" in run.warnings[0] for run in result.runs)


def test_two_solutions_may_have_files_of_one_name(gate, solve):
    def with_helper(name, imports, result):
        main = f"{imports}\n" + filling("y.copy_(helper.work(x, w, scale))")
        return solve(name, {"main.py": main, "helper.py": f"work = lambda x, w, scale: {result}"})

    solutions = [
        with_helper("a.json", "import helper", RIGHT),
        with_helper("b.json", "import helper", "x[:, :64]"),
        with_helper("c.json", "from . import helper", RIGHT),
    ]
    assert [run.verdict for run in kl.check("gate", solutions).runs] == ["right", "wrong", "right"]


def test_custom_inputs_come_from_the_definition(save, solve):
    reference = (
        "import torch\n"
        "def make(axes, device):\n"
        "    return {'x': torch.randn(axes['n']), 'ids': torch.randperm(axes['n'])}\n"
        "def run(x, ids):\n"
        "    return x[ids], len(ids)\n"
    )
    tensors = {"x": "float32", "ids": "int64"}
    definition = {
        "name": "take",
        "axes": {"n": {"type": "var"}},
        "custom_inputs_entrypoint": "make",
        "inputs": {name: {"shape": ["n"], "dtype": dtype} for name, dtype in tensors.items()},
        "outputs": {
            "y": {"shape": ["n"], "dtype": "float32"},
            "count": {"shape": None, "dtype": "int32"},
        },
        "reference": reference,
    }
    save("take.json", definition)
    save("take.jsonl", {"axes": {"n": 50}, "inputs": {n: {"type": "custom"} for n in tensors}})
    assert kl.check("take.json", lambda x, ids: (x.gather(0, ids), 50), strict=True)
    assert not kl.check("take.json", lambda x, ids: (x.gather(0, ids), 49))


def test_a_trace_set_of_flashinfer_bench_is_a_batch(save, solve, cli):
    def trace(file):
        saved = {"type": "safetensors", "path": f"blob/{file}.safetensors", "tensor_key": "w"}
        one = workload(8)
        return {"workload": {**one, "inputs": {**one["inputs"], "norm_weight": saved}}}

    save("set/definitions/act/gate.json", DEFINITION)
    save("set/workloads/act/gate.jsonl", trace("ones"), trace("twos"), trace("absent"))
    Path("set/blob").mkdir()
    save_file({"w": torch.ones(64)}, "set/blob/ones.safetensors")
    save_file({"w": torch.full([64], 2.0)}, "set/blob/twos.safetensors")
    no_weight = filling(f"y.copy_({RIGHT.replace('* w', '')})")
    solve("set/solutions/act/a.json", no_weight, language="python")
    solve("set/solutions/act/b.json", filling(f"y += {RIGHT}"), language="python")
    assert cli("check", "set", "--json", "r.json").returncode == 1
    runs = kl.load("r.json").runs
    assert [run.case["workload"] for run in runs] == [1, 2, 3] * 2
    assert [run.verdict for run in runs[:4]] == ["right", "wrong", "unsupported", "wrong"]
    assert "blob/absent.safetensors is not here" in runs[2].reason


LOOP = """
#include <cmath>
static void gate(const float* x, const float* w, double scale, float* y, long rows) {
  for (long r = 0; r < rows; ++r)
    for (int c = 0; c < 64; ++c)
      y[r * 64 + c] = x[r * 128 + c] / (1 + std::exp(-x[r * 128 + 64 + c])) * w[c] * scale;
}
"""
# torch's own headers would take a minute to compile.
WITH_TORCH = """
#include <pybind11/pybind11.h>
#include "loop.h"
using Tensor = pybind11::object;
float* data(Tensor t) { return reinterpret_cast<float*>(t.attr("data_ptr")().cast<long>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("run", [](Tensor x, Tensor w, double scale, Tensor y) {
    gate(data(x), data(w), scale, data(y), pybind11::len(x));
  });
}
"""
WITH_TVM = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
#include "loop.h"
using Tensor = tvm::ffi::TensorView;
float* data(Tensor t) { return static_cast<float*>(t.data_ptr()); }
void run(Tensor x, Tensor w, double scale, Tensor y) {
  gate(data(x), data(w), scale, data(y), x.size(0));
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def test_cpp_is_built_as_an_extension_of_torch(gate, solve, require):
    require(shutil.which("ninja") and shutil.which("c++"), "ninja and a C++ compiler")
    right = solve("a.json", {"loop.h": LOOP, "main.cpp": WITH_TORCH}, "main.cpp::run")
    broken = solve("b.json", {"main.cpp": "int x = ;"}, "main.cpp::run")
    first, second = kl.check("gate", [right, broken], device="cpu").runs
    assert (first.verdict, second.verdict) == ("right", "crashed")
    assert "main.cpp:1:9: error" in second.reason


def test_cpp_of_flashinfer_bench_binds_through_tvm(gate, solve, require):
    require(shutil.which("ninja") and importlib.util.find_spec("tvm_ffi"), "apache-tvm-ffi")
    sources = {"loop.h": LOOP, "main.cpp": WITH_TVM}
    assert kl.check("gate", solve("s.json", sources, "main.cpp::run", language="cpp"), device="cpu")


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("q_norm_weight", lambda t: (t == 1).all()),
        ("input_layernorm_bias", lambda t: (t == 0).all()),
        ("causal_mask", lambda t: t[0, 1] < -1e30 and not t.tril().any()),
        ("drop_mask", lambda t: set(t.unique().tolist()) == {0, 1}),
        ("rope_cos", lambda t: t.abs().max() <= 1),
        ("ln_rstd", lambda t: t.min() >= 0.1),
        ("A_log", lambda t: t.max() <= -1),
        ("routing_weights", lambda t: t.sum(-1).allclose(torch.ones(64))),
        ("up_proj", lambda t: 0.1 < t.std() < 0.15),
        ("hidden", lambda t: 0.9 < t.std() < 1.1),
    ],
)
def test_an_inputs_name_chooses_its_values(name, holds):
    assert holds(named_input(name, "", [64, 64], torch.float32, is_own=True))


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("gate/definition.json", '"gate",', '"gate"', "definition.json:1:17: Expecting ','"),
        ("gate/definition.json", '"both"]', '"bath"]', "inputs.x.shape: In the formula 'bath'"),
        ("gate/definition.json", "2 * width", "open('x')", "there is no function 'open'"),
        ("gate/definition.json", '"const"', '"fixed"', "'fixed' - at `axes.width.type`"),
        ("gate/definition.json", "2 * width", "2 * both", "axes.both depends on itself"),
        ("gate/workload.jsonl", "0.5", '"half"', "got `str` - at `inputs.scale.value`"),
        ("gate/workload.jsonl", '{"uuid"', '[{"uuid"', "is not JSON Lines"),
        ("gate/workload.jsonl", '{"uuid"', '{\n  "uuid"', "is not JSON Lines"),
        ("gate/workload.jsonl", '{"uuid"', "\n\n{uuid", "workload.jsonl:3:2: "),
        ("s.json", '"content"', '"text"', "s.json: sources: 'main.py' has no `content`"),
        ("gate/definition.json", "def run", "def go", "definition.json has no 'run'"),
        ("gate/workload.jsonl", '"T"', '"N"', "workload.jsonl:1: the axis 'T' has no value"),
        ("gate/workload.jsonl", '"scale"', '"scala"', "Did you mean 'scale'?"),
        ("s.json", '"path": "main.py"', '"path": "../main.py"', "inside its folder"),
        ("s.json", "main.py::run", "mian.py::run", "Did you mean 'main.py'?"),
    ],
)
def test_a_bad_file_is_named_with_its_place(gate, solve, cli, file, old, new, said):
    solve("s.json", filling("pass"))
    Path(file).write_text(Path(file).read_text().replace(old, new))
    done = cli("check", "gate/definition.json", "s.json")
    assert done.returncode == 2
    assert said in done.stderr


def test_files_saved_on_windows_read_the_same(gate):
    path, lines = Path("gate/definition.json"), Path("gate/workload.jsonl")
    definition = definitions.read_definition(path)
    workloads = definitions.read_workloads(lines, definition)
    for file in (path, lines):
        file.write_text(f"{file.read_text()}\r\n\r\n".replace("scalar", "Scalar"), "utf-8-sig")
    assert definitions.read_definition(path) == definition
    assert definitions.read_workloads(lines, definition) == workloads


def test_a_definition_with_sorted_keys_reads_the_same(gate, save, solve):
    axes = {**DEFINITION["axes"], "all": {"type": "expr", "expression": "both"}}
    inputs = {**DEFINITION["inputs"], "x": {"shape": ["T", "all"], "dtype": "float32"}}
    reference = f"def run(x, norm_weight, scale):\n    w = norm_weight\n    return {RIGHT}\n"
    definition = DEFINITION | {"axes": axes, "inputs": inputs, "reference": reference}
    Path("gate/definition.json").write_text(json.dumps(definition, sort_keys=True))
    assert kl.check("gate", solve("s.json", filling(f"y.copy_({RIGHT})")))


def test_too_many_workloads_are_refused_before_any_is_read(gate):
    Path("gate/workload.jsonl").write_text("never parsed\n" * 10_001)
    definition = definitions.read_definition(Path("gate/definition.json"))
    with pytest.raises(kl.UsageError, match="1 to 10,000 workloads"):
        definitions.read_workloads(Path("gate/workload.jsonl"), definition)


@settings(
    derandomize=True, max_examples=150, suppress_health_check=list(HealthCheck), deadline=None
)
@given(st.integers(0, 420), st.integers(0, 8), st.sampled_from(["", "null", "[]", "-1", '""', "{"]))
def test_a_damaged_definition_is_read_or_refused_by_name(tmp_path, at, length, patch):
    text, path = json.dumps(DEFINITION), tmp_path / "damaged.json"
    path.write_text(text[:at] + patch + text[at + length :])
    try:
        outcome = definitions.read_definition(path)
    except kl.UsageError as error:
        outcome = str(error)
    assert isinstance(outcome, definitions.Definition) or "damaged.json" in outcome


def test_a_definition_may_have_fp4_and_e8m0_inputs(save, solve, device):
    body = "(a.view(torch.uint8) & {}).float() * (s.view(torch.uint8).float() - 127).exp2()"
    source = "import torch\ndef run(a, s):\n    return " + body + "\n"
    types = {"a": "float4_e2m1fn_x2", "s": "float8_e8m0fnu"}
    inputs = {name: {"shape": ["T", "width"], "dtype": dtype} for name, dtype in types.items()}
    save("gate/definition.json", {**DEFINITION, "inputs": inputs, "reference": source.format(15)})
    save("gate/workload.jsonl", {"axes": {"T": 4}})
    solutions = [
        solve(f"{n}.json", source.format(n), destination_passing_style=False) for n in (15, 7)
    ]
    runs = kl.check("gate", solutions, device=device).runs
    assert [(run.verdict, run.suite_verdict) for run in runs] == [("right",) * 2, ("wrong",) * 2]
