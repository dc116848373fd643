import math
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import kernellab as kl
from kernellab._binaries.spirv.kernel import imported_functions
from kernellab._binaries.spirv.module import Instruction, Op, read_module, words_of
from kernellab._formats.spirv_dump.reading import read_recording
from kernellab._model.replay import Replay
from kernellab._replay.saved_launch import memory_of
from kernellab._runtimes import opencl, queues


def verdicts(result):
    return [run.verdict for run in result.runs]


def recording_of(folder):
    asked = Replay(folder=str(folder), others=[], outputs=None, expected=[], tolerance=None)
    return read_recording(asked)


def run_here(folder):
    """Runs a dump in this process, and gives its tensors."""
    recording = recording_of(folder)
    (kernel,) = recording.kernels.values()
    kernel(**{name: memory_of(tensor) for name, tensor in recording.tensors.items()})
    return list(recording.tensors.values())


def test_a_dump_is_verified_timed_and_written(scale, cli):
    folder = scale(build_flags=" -cl-intel-256-GRF-per-thread")
    done = cli(
        "replay", folder, "-v", "expected.pt", "-p", "--out", "o", "--json", "r.json", "--rounds", 5
    )
    assert done.returncode == 0, done.stderr
    (run,) = kl.load("r.json").runs
    assert (run.verdict, run.timer, run.warnings) == ("right", "opencl", [])
    assert 0 < run.time_us.value < 1e6
    assert run.gbs is None
    assert "dropped: -cl-intel-256-GRF-per-thread, SPV_INTEL_kernel_attributes" in done.stdout
    assert "registers" not in done.stdout
    torch.testing.assert_close(torch.load("o/tensor_2.pt"), scale.answer)


def test_it_takes_the_timing_options_and_the_page_of_bench(scale, cli):
    timing = ["-p", "--rounds", 4, "--warmup", 0, "--band", "5%", "--timer", "auto"]
    done = cli("replay", scale(), "-v", "expected.pt", *timing, "--html", "r.html")
    assert done.returncode == 0, done.stderr
    assert "right" in Path("r.html").read_text()


def test_a_mismatch_says_how_far_off_and_where(scale):
    expected = scale.answer.clone()
    expected[517] += 0.25
    folder = scale(expected=expected)
    result = kl.replay(folder, verify="expected.pt")
    assert result.status == 1
    assert "in 'tensor_2', 1 of 1,000 elements is off, all in element 517" in result.runs[0].reason
    assert "The largest error is 0.25" in result.runs[0].reason
    assert not kl.replay(folder, verify="expected.pt", atol=0.24)
    assert kl.replay(folder, verify="expected.pt", atol=0.26)


def test_other_modules_are_compared_in_answer_and_time(scale, modules):
    others = [modules / f"{name}.spv" for name in ("wild", "narrow", "tail")]
    result = kl.replay(scale(), *others, rounds=5)
    assert verdicts(result) == ["unchecked", "crashed", "right", "wrong"]
    own, wild, narrow, tail = result.runs
    assert "SIGSEGV" in wild.reason
    assert wild.device == own.device
    assert (narrow.baseline, narrow.checked_against) == ("scale.spv", "the first run of scale.spv")
    assert narrow.speedup
    assert "16 threads a group" in narrow.notes[0]
    assert "elements 896 to 999" in tail.reason
    assert tail.time_us is None
    assert "no expected outputs" in own.warnings[0]


def test_a_dump_with_nothing_to_compare_with_is_not_right(scale, modules):
    alone = kl.replay(scale(), profile=True, rounds=2)
    assert (verdicts(alone), alone.status) == (["unchecked"], 3)
    assert alone.runs[0].time_us
    assert kl.replay(scale(), modules / "narrow.spv", rounds=2).status == 0


def test_an_output_replaces_neither_an_expected_file_nor_the_users(scale, tmp_path):
    folder, out = scale(), tmp_path / "out"
    for _ in range(2):
        assert kl.replay(folder, outputs="tensor_2", out=out).status == 3
    with pytest.raises(kl.UsageError, match="is an input of this call"):
        kl.replay(folder, outputs="tensor_2", verify=out / "tensor_2.pt", out=out)
    torch.save(torch.ones(1), out / "tensor_2.pt")
    with pytest.raises(kl.UsageError, match="no tensor that kernellab wrote"):
        kl.replay(folder, outputs="tensor_2", out=out)


def test_nothing_is_right_against_a_dump_that_crashes(scale, modules):
    result = kl.replay(scale("wild"), modules / "scale.spv")
    assert "right" not in verdicts(result)
    assert result.status == 1


def test_an_idle_kernel_does_not_pass_on_an_output_that_holds_the_answer(scale, modules):
    result = kl.replay(
        scale(out=scale.answer), modules / "idle.spv", verify="expected.pt", rounds=2
    )
    assert verdicts(result) == ["right", "wrong"]
    assert "already equals the expected one in 'tensor_2'" in result.runs[0].warnings[0]
    vacuous = kl.replay(scale("idle", out=scale.answer), verify="expected.pt")
    (alone,) = vacuous.runs
    assert (result.runs[0].cause, vacuous.status) == (None, 3)
    assert "a kernel that does nothing there would pass" in alone.warnings[0]


def test_a_kernel_that_reads_its_output_gets_it_afresh_each_time(scale):
    folder = scale("accumulates", out=torch.full((1000,), 7.0), expected=scale.answer + 7)
    assert kl.replay(folder, verify="expected.pt", profile=True, rounds=4)


@pytest.mark.parametrize(
    ("short", "reason"),
    [("tensor_2", "writes up to 400 elements past"), ("tensor_0", "past the end of 'tensor_0'")],
)
def test_a_tensor_of_the_wrong_size_is_named(scale, short, reason):
    folder = scale()
    torch.save(torch.zeros(600), folder / f"{short}.pt")
    (run,) = kl.replay(folder).runs
    assert run.verdict == "wrong"
    assert reason in run.reason
    assert short in run.reason


def test_strides_shared_memory_and_three_axes_of_the_grid(dump):
    x = torch.randn(256, 6, generator=torch.Generator().manual_seed(1)).T
    folder = dump("row_sums", x, torch.zeros(6), *x.stride(), grid=(1, 3, 2), expected=x.sum(1))
    assert kl.replay(folder, verify="expected.pt")


def test_every_type_of_scalar_arrives(dump):
    signed, unsigned = [-(2**7), -(2**15), -(2**31), -(2**50)], [255, 65535, 2**32 - 1, 2**63]
    values = [False, True, *signed, *unsigned, -1.5, 3.140625, -math.inf, 0.1]
    (out,) = run_here(dump("scalars", torch.ones(14, dtype=torch.float64), *values))
    assert out.tolist() == values


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint32, torch.bfloat16, torch.float8_e4m3fn, torch.float64], ids=str
)
def test_any_type_of_tensor_comes_back_as_it_is(dump, dtype):
    source = (torch.arange(12).reshape(3, 4) % 5).to(dtype)
    folder = dump("copy", source, torch.zeros_like(source), source.nbytes, expected=source)
    assert kl.replay(folder, verify="expected.pt", out="o")
    written = torch.load("o/tensor_1.pt")
    assert (written.dtype, written.tolist()) == (dtype, source.tolist())


def test_an_empty_tensor_is_a_null_pointer(dump):
    assert run_here(dump("copy", torch.empty(0), torch.ones(4), 0))[1].tolist() == [1] * 4


MATRIX_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def product_dump(dump, kernel):
    """With the product that Intel's instruction gives, which drops the bits that TF32 lacks."""
    generator = torch.Generator().manual_seed(2)
    a, b = (
        torch.randn(rows, 32, generator=generator).to(MATRIX_TYPES[kernel]) for rows in (16, 32)
    )
    left, right = ((x.float().view(torch.int32) & -8192).view(torch.float32) for x in (a, b))
    return dump(
        kernel, a, b, torch.zeros(16, 32), expected=(left.double() @ right.double()).float()
    )


@pytest.mark.parametrize("kernel", MATRIX_TYPES)
def test_matrix_instructions_have_emulations(dump, kernel):
    (run,) = kl.replay(product_dump(dump, kernel), verify="expected.pt", atol=1e-5).runs
    assert run.verdict == "right", run.reason
    assert any("emulates intel_sub_group" in note for note in run.notes)


def test_the_newer_form_of_the_matrix_instruction_has_them_too(dump):
    """No release of the compiler on PyPI emits it, so the test turns the calls into it."""
    folder = product_dump(dump, "bf16")
    module = read_module(folder / "bf16.spv")
    (called,) = [id_ for id_, name in module.names.items() if "matrix_mad" in name]
    integer = next(o[0] for o in module.each(Op.TYPE_INT) if o[1] == 32)
    depth = next(o[1] for o in module.each(Op.CONSTANT) if (o[0], o[2]) == (integer, 16))
    changed, skipping = [Instruction(Op.CAPABILITY, (6236,))], False
    for op, operands in module.instructions:
        skipping |= op == Op.FUNCTION and operands[1] == called
        if op == Op.EXTENSION and operands == words_of("SPV_INTEL_vector_compute"):
            changed.append((op, words_of("SPV_INTEL_subgroup_matrix_multiply_accumulate")))
        if op == Op.FUNCTION_CALL and operands[2] == called:
            changed.append((6237, (*operands[:2], depth, *operands[3:], 0x3000)))
        elif not skipping and not (op in (Op.NAME, Op.DECORATE) and operands[0] == called):
            changed.append((op, operands))
        skipping &= op != Op.FUNCTION_END
    (folder / "bf16.spv").write_bytes(replace(module, instructions=tuple(changed)).encode())
    assert not imported_functions(read_module(folder / "bf16.spv"))
    assert kl.replay(folder, verify="expected.pt", atol=1e-5)


def test_an_instruction_with_no_emulation_is_unsupported_by_name(dump):
    a = torch.ones(32, 32, dtype=torch.int8)
    result = kl.replay(dump("i8", a, a, a.int()))
    assert result.status == 3
    assert "lacks intel_sub_group_i8_i8_matrix_mad_k32" in result.runs[0].reason


def test_what_is_missing_beside_an_emulation_is_named_too(dump):
    (run,) = kl.replay(dump("blocks", torch.ones(32, 32).half(), torch.ones(32, 32))).runs
    assert run.verdict == "unsupported"
    assert "intel_sub_group_2d_block_write_32b" in run.reason
    assert "matrix_mad" not in run.reason


def test_hidden_parameters_are_read_from_the_module(dump, require):
    """Today's compiler appends two pointers to scratch memory, and older ones shared memory."""
    folder = dump("copy", torch.ones(1), torch.zeros(1, dtype=torch.int32), 41, shared_memory=64)
    assembly = """
        OpCapability Addresses
        OpCapability Kernel
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %copy "copy"
        %void = OpTypeVoid
        %int = OpTypeInt 32 0
        %global = OpTypePointer CrossWorkgroup %int
        %local = OpTypePointer Workgroup %int
        %type = OpTypeFunction %void %global %global %int %global %global %local
        %copy = OpFunction %void None %type
        %source = OpFunctionParameter %global
        %target = OpFunctionParameter %global
        %number = OpFunctionParameter %int
        %scratch = OpFunctionParameter %global
        %profile = OpFunctionParameter %global
        %shared = OpFunctionParameter %local
        %start = OpLabel
        OpStore %shared %number Volatile
        %back = OpLoad %int %shared Volatile
        OpStore %target %back
        OpReturn
        OpFunctionEnd"""
    command = [require(shutil.which("spirv-as"), "spirv-as"), "--target-env", "spv1.0", "-o"]
    subprocess.run([*command, folder / "copy.spv", "-"], input=assembly, text=True, check=True)
    assert run_here(folder)[1].item() == 41


def test_a_device_with_memory_of_its_own_gets_copies(scale, monkeypatch):
    """The way of a GPU, on the CPU's runtime."""
    folder = scale()
    monkeypatch.setattr(opencl.current(), "shares_memory", False)
    with queues.watching(queues.Watch(cold=True)) as watch:
        torch.testing.assert_close(run_here(folder)[2], scale.answer)
    assert [name for name, _ in watch.dispatches] == ["scale"]
    torch.save(torch.zeros(999), folder / "tensor_2.pt")
    with pytest.raises(queues.OutOfBoundsWrite, match="1 element past the end of 'tensor_2'"):
        run_here(folder)


def test_a_figure_that_the_driver_lacks_is_none_and_not_zero(scale):
    from kernellab._runtimes.opencl.building import work_group_info

    recording = recording_of(scale())
    (program,) = recording.kernels.values()
    program(**recording.tensors)
    here, work_group_size = opencl.current(), 0x11B0
    known = program._kernel.get_work_group_info(work_group_size, here.handle)
    assert work_group_info(here, program._kernel, work_group_size) == known > 0
    assert work_group_info(here, program._kernel, 0x7777) is None


def test_without_a_runtime_the_remedy_is_given(scale, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    result = kl.replay(scale())
    assert result.status == 3
    assert "pip install 'pyopencl" in result.runs[0].reason


def test_the_manuals_example_runs(scale, modules):
    scale()
    shutil.copy(modules / "narrow.spv", "other.spv")
    page = Path(__file__).parents[3] / "docs" / "replay.md"
    _of_a_capture, example = re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    exec(example, {})
