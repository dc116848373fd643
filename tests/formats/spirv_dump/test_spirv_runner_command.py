import os
import re
import subprocess
from pathlib import Path

import pytest
import torch

from kernellab._cli.spirv_runner import main


@pytest.fixture
def runner(capsys):
    def runner(*arguments):
        status = main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return runner


def test_it_prints_intels_lines_and_writes_both_names(scale, runner):
    os.chdir(scale())
    done = runner("-o", "tensor_2", "-p", "-v", "expected.pt", "--atol=1e-6")
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(
        rf"""Running on device: .+
Read {Path("scale.spv").stat().st_size} byte kernel.
Loaded kernel with \w+ registers and \w+ register spills.
Tensor output\[2\]: \[1000\], Float \(4000 bytes\)
Kernel execution time: [0-9.]+ ms
Output Tensor Path: {Path.cwd()}/cpp_outs_2.pt
Output Tensor Path: {Path.cwd()}/cpp_outs.pt
Validating results...
Validation successful!
""",
        done.stdout,
    )
    assert " 0 registers" not in done.stdout
    for name in ("cpp_outs_2.pt", "cpp_outs.pt"):
        torch.testing.assert_close(torch.load(name), scale.answer)


def test_a_mismatch_exits_with_1_and_still_writes_the_output(scale, runner):
    done = runner("-d", scale(expected=scale.answer + 1), "-o=tensor_2", "-v", "expected.pt")
    assert done.returncode == 1
    assert "Error: Tensors are not close enough" in done.stderr
    assert "successful" not in done.stdout
    assert Path("dump/cpp_outs_2.pt").exists()


def test_expected_files_follow_the_order_of_the_arguments(scale, runner):
    files = "tensor_0.pt,expected.pt"
    done = runner("-d", scale(), "-o", "tensor_2,tensor_0", "-v", files, "--atol", "1e-6")
    assert done.returncode == 0, done.stderr


def test_skip_writes_and_verifies_nothing(scale, runner):
    done = runner("-d", scale(), "-o", "skip", "-v", "skip")
    assert done.returncode == 0, done.stderr
    assert "Valid" not in done.stdout
    assert not list(Path("dump").glob("cpp_outs*"))


def test_a_crash_is_an_error_and_not_the_commands_own(scale, runner):
    done = runner("-d", scale("wild"), "-o", "tensor_2")
    assert done.returncode == 1
    assert "Error: crashed: The process died of SIGSEGV" in done.stderr


def test_a_link_in_the_dump_does_not_lead_the_output_elsewhere(scale, runner):
    (scale() / "cpp_outs_2.pt").symlink_to("../elsewhere")
    assert runner("-d", "dump", "-o", "tensor_2").returncode == 1
    assert not Path("elsewhere").exists()


def test_help_and_unknown_options(runner):
    assert runner("--help").stdout.startswith("USAGE")
    done = runner("--frobnicate")
    assert done.returncode == 1
    assert "Unknown command line argument '--frobnicate'" in done.stderr
