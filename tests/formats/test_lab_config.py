import runpy
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._formats.lab_project.config import read_config

CLEAN = runpy.run_path(str(Path(__file__).with_name("six_steps.py")))["CONFIG"]


@pytest.fixture
def read(write):
    def read(text, encoding="utf-8"):
        write("config.yaml", "").write_bytes(text.encode(encoding))
        return read_config(Path("config.yaml"))

    return read


def test_every_key_is_read(read):
    config = read(CLEAN)
    assert (config.hardware.hardware_mode, config.hardware.target_sm) == ("compile_only", "sm_100")
    timed = config.section("benchmarks", "matmul")
    assert (timed.sizes, timed.benchmark_iterations) == ([128, 256], 7)
    assert config.sass_analysis.compare_pairs == [("triton", "cutile")]
    assert config.kernels["matmul"].backends == ["triton", "cublas"]
    assert config.raw["kernels"]["matmul"]["tile_size"] == 32
    assert config.raw["hardware"]["target_sm"] == 100


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", " \t\r\n", "utf-8"),
        ("hardware:", "# Größe\nHardware:", "cp1252"),
        ("compile_only", "Compile-Only", "utf-8"),
        ("target_sm: 100", "target-sm: 'SM_100'", "utf-8"),
        ("true", "Yes", "utf-8"),
        ("[128, 256]", "128, 2**8", "utf-8"),
        ("[triton, cublas]", "Triton, cuBLAS", "utf-8"),
        ("[[triton, cutile]]", "[triton, cutile]", "utf-8"),
        ("kernels:", "tests:\nkernels:", "utf-8"),
        ("    tile_size", "    sizes:\n    tile_size", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, old, new, encoding):
    assert read(CLEAN.replace(old, new), encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hardware_mode", "hardwre_mode", r"config.yaml:3: .*Did you mean 'hardware_mode'"),
        ("benchmarks", "benchmark", r"config.yaml:6: .*Did you mean 'benchmarks'"),
        ("    backends: [triton, cublas]", "    backend: x", "Did you mean 'backends'"),
        ("sass_analysis", "colour", "there is no such key"),
        ("compile_only", "compile", "Did you mean 'compile_only'"),
        ("target_sm: 100", "target_sm: 99", r"config.yaml:4: hardware.target_sm: .*no target"),
        ("[128, 256]", "[128, -1]", r"config.yaml:9: benchmarks.sizes: .*above 0"),
        ("[128, 256]", "1,048,576", "thousands"),
        ("iterations: 7", "iterations: many", "whole number"),
        ("enabled: true", "enabled: perhaps", "true or false"),
        ("[[triton, cutile]]", "[[triton]]", "pairs"),
        ("  target_sm", "\ttarget_sm", "config.yaml:4: .*spaces"),
        ("  matmul:", "  add:", "also set on line 18"),
        ("32", "!!python/object/apply:os.getcwd []", "not allowed"),
        ("32", "[" * 5000 + "]" * 5000, "nests deeper"),
        ("32", "&loop [*loop]", "nests deeper"),
        ("32", "x" * 2**20, "larger than 1 MiB"),
        ("32", "[" + "1," * 400_000 + "]", "config.yaml has more than 20,000 values"),
        ("[128, 256]", "[" + "'1:9999'," * 5000 + "]", "benchmarks.sizes: .*more than 10,000"),
        (CLEAN, f"```yaml\n{CLEAN}```", "config.yaml:1: .*Markdown's backticks"),
        (CLEAN, "", "names no kernel"),
        (CLEAN, "- a list", "key: value"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_place(read, old, new, message):
    with pytest.raises(kl.UsageError, match=message):
        read(CLEAN.replace(old, new))


def test_a_key_that_the_projects_own_code_reads_is_kept(read, write):
    write("kernels/matmul/back.py", "folder = config.get('output', {})")
    assert read(CLEAN + "output: {directory: here}").raw["output"] == {"directory": "here"}


def test_a_kernels_own_section_replaces_the_general_one(read):
    config = read(CLEAN + "Tests_Matmul: {M: [64, 96], n: 32, K: [16], dtypes: [float16]}")
    own = config.section("tests", "matmul")
    assert own.cases == [{"m": 64, "n": 32, "k": 16}, {"m": 96, "n": 32, "k": 16}]
    assert (own.dtypes, config.section("tests", "add").dtypes) == (["float16"], [])
    assert config.raw["tests_matmul"]["M"] == [64, 96]
    with pytest.raises(kl.UsageError, match="Did you mean 'tests_matmul'"):
        read(CLEAN + "tests_matmull: {M: 64}")
    with pytest.raises(kl.UsageError, match=r"config.yaml:\d+: tests.dtypes: .*float17"):
        read(CLEAN + "tests: {dtypes: [float17]}")
