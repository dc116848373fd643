"""The `SPIRVRunner` command: Intel's options, lines, files and exit statuses over `replay`."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kernellab._files.outputs import TENSOR
from kernellab._files.writing import describe_os_error
from kernellab._model.errors import UsageError

_HELP = """\
USAGE: SPIRVRunner [options]

Replays a dump of Triton for Intel GPUs, on such a GPU or else on the CPU.

  -d DIR             the dump (the current folder)
  -o NAMES|skip      the tensors to write to cpp_outs_<index>.pt, parted by commas
  -v FILES|skip      their expected values, in the order of the kernel's arguments
  -p                 time the kernel
  --rtol X, --atol X the tolerance of -v (1e-5 and 1e-8)
  --timeout SECONDS  for one call, building included (120)

`kernellab replay` does the same, and also compares binaries and writes JSON."""

_UNKNOWN_RESOURCES = "Loaded kernel with unknown registers and unknown register spills."
_TYPE_NAMES = {
    "float32": "Float",
    "float64": "Double",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. Try: 'SPIRVRunner --help'")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("-h", "-help", "--help", action="store_true")
    add("-d", "--d", default="")
    add("-o", "--o", action="append", default=[])
    add("-v", "--v", action="append", default=[])
    add("-p", "--p", action="store_true")
    add("--rtol", type=float, default=1e-5)
    add("--atol", type=float, default=1e-8)
    add("--timeout", type=float)
    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(f"Unknown command line argument '{unknown[0]}'")
    return parsed


def _run(parsed: argparse.Namespace, scratch: str) -> None:
    from kernellab._api.replaying import listed, run_replay
    from kernellab._formats.replay import kind_of
    from kernellab._formats.spirv_dump.description import inside, read_description
    from kernellab._model.replay import Replay, Tolerance
    from kernellab._report.words import printable

    folder = Path(parsed.d or Path.cwd())
    kind_of(str(folder))
    description = read_description(folder)
    places = {name: index for index, name in enumerate(description.tensor_names)}
    outputs = sorted(dict.fromkeys(listed(parsed.o)), key=lambda name: places.get(name, -1))
    expected = listed(parsed.v)
    asked = Replay(
        folder=str(folder),
        others=[],
        outputs=outputs,
        expected=expected,
        tolerance=Tolerance(parsed.rtol, parsed.atol),
        judges=bool(expected),
        out=scratch,
    )
    targets = [f"cpp_outs_{places[name]}.pt" for name in outputs if name in places]
    for name in [*targets, "cpp_outs.pt"] if targets else ():
        TENSOR.require(inside(folder, name), map(asked.find, expected))
    (run,) = run_replay(asked, parsed.p, {"timeout": parsed.timeout}).runs
    written = [Path(scratch, f"{name}.pt") for name in places if name in outputs]
    resources = [note for note in run.notes if note.startswith("Loaded kernel with")]
    for kind, remarks in (("Note", run.notes), ("Warning", run.warnings)):
        for remark in (remark for remark in remarks if remark not in resources):
            print(f"{kind}: {remark}", file=sys.stderr)
    reason = "\n".join(map(printable, (run.reason or "").splitlines()))
    has_failed = run.verdict not in ("right", "unchecked")
    if has_failed and not (written and all(path.exists() for path in written)):
        raise UsageError(f"{run.verdict}: {reason}")

    print(f"Running on device: {run.device}")
    print(f"Read {inside(folder, description.spv_name).stat().st_size} byte kernel.")
    print(resources[0] if resources else _UNKNOWN_RESOURCES)
    for path in written:
        print(f"Tensor output[{places[path.stem]}]: {_described(path)}")
    if run.time_us:
        print(f"Kernel execution time: {run.time_us.value / 1e3:g} ms")
    files = {f"cpp_outs_{places[path.stem]}.pt": path for path in written}
    for name, path in (files | ({"cpp_outs.pt": written[0]} if written else {})).items():
        _publish(path, inside(folder, name))
    if expected:
        print("Validating results...")
    if has_failed:
        is_mismatch = run.verdict == "wrong" and expected
        raise UsageError(
            f"{'Tensors are not close enough' if is_mismatch else run.verdict}: {reason}"
        )
    if expected:
        print("Validation successful!")


def _described(path: Path) -> str:
    from kernellab._formats.spirv_dump.tensors import load_tensor

    tensor = load_tensor(path)
    name = str(tensor.dtype).removeprefix("torch.")
    name = _TYPE_NAMES.get(name) or name.capitalize().replace("Uint", "UInt")
    return f"{list(tensor.shape)}, {name} ({tensor.nbytes} bytes)"


def _publish(source: Path, target: Path) -> None:
    TENSOR.write(target, source.read_bytes())
    print(f"Output Tensor Path: {target}")


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        parsed = _parse(arguments)
        if parsed.help:
            print(_HELP)
            return 0
        with tempfile.TemporaryDirectory() as scratch:
            _run(parsed, scratch)
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"Error: {describe_os_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
