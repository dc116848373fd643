"""What all commands have in common: help, completion, and where and how they print."""

import csv
import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from kernellab._cli.main import COMMANDS, main, parser_of

SMALL = ["check", "add", "torch", "--case", "n=4"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_argument_and_has_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["help", name])
    shown, example, parser = capsys.readouterr().out, COMMANDS[name].example, parser_of(name)
    assert all(part in shown for part in (f"usage: kernellab {name}", example, "exit status:"))
    assert [action.dest for action in parser._actions if not action.help] == []
    parser.parse_args(shlex.split(example.partition(f"kernellab {name}")[2].removesuffix(')"')))


@pytest.mark.parametrize("name", COMMANDS)
def test_what_says_where_the_answer_goes_is_under_one_heading(name):
    (output,) = (group for group in parser_of(name)._action_groups if group.title == "output")
    listed = {flag for action in output._group_actions for flag in action.option_strings}
    taken = parser_of(name)._option_string_actions.keys()
    assert "--json" in listed
    assert taken & {"--csv", "--html", "--out", "--quiet", "--verbose", "--markdown"} <= listed


def test_a_letter_of_the_labs_own_has_one_meaning():
    actions = [action for name in COMMANDS for action in parser_of(name)._actions]
    meanings = {(f, a.dest) for a in actions for f in a.option_strings if len(f) == 2}
    assert ("-d", "dtype") in meanings
    assert len(dict(meanings)) == len(meanings)


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("bench", "-o json", "--output-format json"),
        ("diff", "-v -o there", "--verbose --out there"),
        ("diff", "--output-dir=there", "--out there"),
        ("replay", "dump -p -o=a -v a.pt", "dump --profile --outputs a --verify a.pt"),
    ],
)
def test_the_flags_of_a_replaced_tool_work_and_are_listed_apart(name, theirs, ours):
    parser = parser_of(name)
    assert parser.parse_args(theirs.split()) == parser.parse_args(ours.split())
    options, _, others = parser.format_help().partition("\nas in ")
    assert (" -o " in options, " -o is --out" in others) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--case n=1 bench add", "The command comes first"),
        ("bench add --cases=n=1", "no '--cases'. Did you mean '--case'?"),
        ("doctor x", "takes no 'x'. See `kernellab doctor --help`"),
        ("replay", "required: DIR."),
        ("export nvbench", "required: PROBLEM|RESULT.json."),
        ("new ''", "The name is empty"),
        ("new /proc/project", "Cannot write /proc/project"),
        ("check add --json - --csv -", "Give one a file"),
        ("check add --html -", "Name one"),
        ("check add --json - --resume", "goes on from a file"),
        ("compare '\x1b[2J' b", r"\x1b[2J"),
    ],
)
def test_a_slip_gives_one_message_and_2(cli, write, arguments, words):
    done = cli(*shlex.split(arguments))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert json.loads(done.stdout)["error"] if "--json -" in arguments else not done.stdout
    assert words in done.stderr
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_a_result_on_the_standard_output_is_alone_there(cli, write, name):
    done = cli(*SMALL, "--json", name)
    assert json.loads(done.stdout)["runs"][0]["verdict"] == "right"
    assert "verdict" in done.stderr
    [row] = csv.DictReader(cli(*SMALL, "--csv", name).stdout.splitlines())
    assert (row["n"], Path("-").exists()) == ("4", False)


def test_colour_is_only_for_a_terminal_that_wants_it(cli, write):
    cli("bench", *SMALL[1:], "--rounds", 4, "--json", "r.json")
    command = [sys.executable, "-m", "kernellab", "compare", "r.json", "r.json"]

    def on_a_terminal(no_color):
        ours, theirs = pty.openpty()
        variables = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
        with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
            subprocess.run(command, stdout=terminal, env=variables, check=True)
            return screen.read(1 << 16)

    assert b"\x1b[" in on_a_terminal("")
    for plain in (on_a_terminal("1"), subprocess.check_output(command)):
        assert (b"torch" in plain, b"\x1b" in plain) == (True, False)


def test_an_output_that_is_closed_or_full_gives_no_traceback(write):
    def ending(output, name):
        command = [sys.executable, "-m", "kernellab", "new", name]
        variables = {**os.environ, "PYTHONUNBUFFERED": ""}
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, env=variables)
        return done.returncode, done.stderr.count(b"\n")

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        assert (ending(closed, "a"), ending(full, "b")) == ((141, 0), (2, 1))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ben", "bench"),
        ("--v", "--version"),
        ("bench soft", "softmax"),
        ("bench gemm tri", "triton"),
        ("bench gemm triton mi", "mine.py"),
        ("bench gemm --sus", "--sustained"),
        ("bench gemm --cache w", "warm"),
        ("bench gemm --cache r", "rotating"),
        ("check gemm --layout mi", "misaligned"),
        ("check gemm --require det", "deterministic"),
        ("replay dump mi", "mine.py"),
    ],
)
def test_bash_completes_commands_flags_names_and_files(cli, write, line, offered):
    write("mine.py", "")
    write("script", cli("completion", "bash").stdout)
    typed = f"COMP_WORDS=(kernellab {line}); COMP_CWORD={len(line.split())}"
    command = f'source ./script; {typed}; _shtab_kernellab; echo "${{COMPREPLY[@]}}"'
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr
