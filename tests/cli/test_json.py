"""What a program reads: every command's answer, and errors."""

import json
import shlex
import sys
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._api import doctor
from kernellab._cli.main import COMMANDS, parser_of
from kernellab._codegen.counters import Counters
from kernellab._results.build_folder import read_folder
from kernellab._toolchains import nvrtc

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def answer(cli, write):
    def answer(*words):
        done = cli(*words, "--json", "-")
        found = json.loads(done.stdout)
        assert found.get("status", done.returncode) == done.returncode
        return found

    return answer


def test_every_command_takes_it():
    assert [name for name in COMMANDS if "--json" not in parser_of(name).format_help()] == []


@pytest.mark.parametrize(
    ("line", "cause", "place"),
    [
        ("bnech add", "arguments", None),
        ("bench add --rounds many", "arguments", None),
        ("bench add --dtype f33", "arguments", None),
        ("check add absent.py:add", "not-found", ("absent.py", None, None)),
        ("check add syntax.py:add", "syntax", ("syntax.py", 2, 9)),
        ("check add raises.py:add", "import", ("helper.py", 3, None)),
        ("check config.yaml", "syntax", ("config.yaml", 2, None)),
        ("compare syntax.py syntax.py", "bad-file", ("syntax.py", None, None)),
        ("check add --csv syntax.py", "cannot-write", ("syntax.py", None, None)),
    ],
)
def test_an_error_has_its_cause_and_place(answer, write, line, cause, place):
    write("syntax.py", "print('noise')\ndef add(:")
    write("raises.py", "print('noise')\nimport helper")
    write("helper.py", "\n\n1 / 0")
    write("config.yaml", "kernels:\n\t- add")
    found = answer(*shlex.split(line))
    error = found["error"]
    assert (found["status"], error["cause"]) == (2, cause)
    assert (error["place"] and tuple(error["place"].values())[:3]) == place


def test_compile_has_the_resources_and_diff_has_both_sides(answer, write, require):
    require(nvrtc.identity(), "NVRTC")
    write("k.cu", "__global__ void add(float* a, float* b, float* out) { out[0] = a[0] + b[0]; }")
    launch = ["--grid", 1, "--block", 64, "--case", "n=1", "--target", "sm_80"]
    [binary] = answer("compile", "add", "k.cu", *launch, "--out", "built")["binaries"]
    used = read_folder("built")[0][0].binaries[0].resources
    assert (binary["run"], binary["target"]) == (0, "sm_80")
    assert binary["resources"] == {name: getattr(used, name) for name in used.__struct_fields__}
    [diff] = answer("diff", "built", "built")["diffs"]
    [kernel] = diff["kernels"]
    assert diff["same"]
    assert [side["opcodes"]["FADD"] for side in kernel["sides"]] == [1, 1]


def test_the_other_commands_answer(answer, monkeypatch):
    counters = Counters(**dict.fromkeys(Counters.__struct_fields__) | {"bound": "memory"})
    profile = kl.Profile([counters], Path("add.ncu-rep"))
    monkeypatch.setattr(kl.Profile, "__rich__", lambda self: "A summary")
    monkeypatch.setattr(kl, "profile", lambda **_: profile, raising=False)
    found = answer("profile", "add", "triton")
    assert (found["launches"][0]["bound"], found["report"]) == ("memory", "add.ncu-rep")
    monkeypatch.setattr(doctor, "examine_machine", lambda: [doctor.Finding("GPU", "missing", "")])
    assert answer("doctor")["parts"] == [{"part": "GPU", "state": "missing", "detail": ""}]
    assert "mine/config.yaml" in answer("new", "mine")["files"]
    result = SAMPLES / "result-1.json"
    assert "regressed" not in {c["outcome"] for c in answer("compare", result, result)["changes"]}


def test_a_file_is_replaced_only_if_it_holds_such_an_answer(cli, write):
    write("mine.json", "{}")
    assert cli("new", "a", "--json", "mine.json").returncode == 2
    assert not Path("a").exists()
    assert [cli("new", name, "--json", "out.json").returncode for name in "ab"] == [0, 0]
    assert "b/config.yaml" in json.loads(Path("out.json").read_text())["files"]


def test_what_another_program_prints_stays_out_of_it(python, write):
    program = [sys.executable, "-I", "-c", "print('noise')"]
    done = python("-m", "kernellab", "capture", "--list", "--json=-", "--", *program)
    assert json.loads(done.stdout)["program_status"] == 0
    assert "noise" in done.stderr
