"""exocc_*.py.json: which procs to test, what each argument is, and which sizes they take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from kernellab._files.reading import read_json
from kernellab._files.tracebacks import short_path
from kernellab._model.errors import UsageError, suggest

MAX_FILE_BYTES = 1 << 20
NO_LIMIT = 2**31 - 1

TENSORS = {"gemm": ("A", "B", "C"), "gemv": ("A", "x", "y")}
_SIZES = {"gemm": ("L", "M", "N", "K", "K_split", "K_cluster"), "gemv": ("M", "K")}
_TYPES = (("f32", "f32", "f32"), ("f16", "f16", "f32"), ("f16", "f16", "f16"))
_TYPE_KEYS = ("A_type", "B_type", "C_type")
_MAJOR_KEYS = ("A_major", "B_major", "C_major")
_LIMITS = ("max", "divisor")


@dataclass(frozen=True)
class Entry:
    """
    Attributes:
        place: Its file and its number, for messages.
        args: The role of each of the proc's parameters.
        majors: "row" or "col" for each tensor. Those of a gemv are all "row".
        maxima, divisors: By the role of a size.
    """

    place: str
    proc: str
    algorithm: str
    args: tuple[str, ...]
    majors: tuple[str, ...]
    types: tuple[str, ...]
    maxima: dict[str, int]
    divisors: dict[str, int]

    def fail(self, key: str, why: str) -> NoReturn:
        raise UsageError(f"{self.place}: {key}: {why}")


def read_manifest(path: Path) -> list[Entry]:
    shown = short_path(str(path))
    if not path.exists():
        raise UsageError(
            f"There is no manifest {shown}. Write one, or have the source write it: "
            'json.dump(cases, open(__file__ + ".json", "w")).'
        )
    listed = read_json(path, MAX_FILE_BYTES)
    if not isinstance(listed, list):
        raise UsageError(f"{shown} is no list. Put its entries between [ and ].")
    return [_Reader(item, f"{shown}: entry {n}").entry() for n, item in enumerate(listed, 1)]


class _Reader:
    def __init__(self, item: Any, place: str) -> None:
        if not isinstance(item, dict):
            raise UsageError(f'{place} is no object. Write {{"algorithm": "gemm", "proc": ...}}.')
        self._place = place
        self._written = {key.strip().lower(): key for key in item}
        self._values = {key: item[written] for key, written in self._written.items()}
        for key in item:
            if self._written[key.strip().lower()] != key:
                self._fail(key, "it is set twice. Keep one.")

    def entry(self) -> Entry:
        proc = self._get("proc")
        if not isinstance(proc, str) or not re.fullmatch(r"[A-Za-z_]\w*", proc, re.ASCII):
            self._fail("proc", "write the name of an Exo proc.")
        self._place += f" ({proc})"
        algorithm = self._word("algorithm", list(TENSORS))
        sizes = _SIZES[algorithm]
        known = ["proc", "algorithm", "args", "row_major", *_TYPE_KEYS, *_MAJOR_KEYS]
        known += [f"{size}_{limit}" for size in sizes for limit in _LIMITS]
        for key, written in self._written.items():
            if key not in map(str.lower, known):
                self._fail(written, f"there is no such key. {suggest(written, known)}")
        args = self._args(algorithm)
        maxima = {size: self._count(f"{size}_max", NO_LIMIT) for size in sizes}
        usual = {size: 4 if size in args and size not in ("L", "K_split") else 1 for size in sizes}
        divisors = {size: self._count(f"{size}_divisor", usual[size]) for size in sizes}
        maxima |= {size: 1 for size in ("L", "K_split") if size in sizes and size not in args}
        for size in sizes:
            if divisors[size] > maxima[size]:
                self._fail(f"{size}_divisor", f"no {size} up to {maxima[size]} fits. Lower it.")
        majors = self._majors(algorithm)
        return Entry(self._place, proc, algorithm, args, majors, self._types(), maxima, divisors)

    def _fail(self, key: str, why: str) -> NoReturn:
        raise UsageError(f"{self._place}: {key[:80]}: {why}")

    def _get(self, key: str) -> Any:
        value = self._values.get(key.lower())
        return (value.strip() or None) if isinstance(value, str) else value

    def _word(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        value = default if self._get(key) is None else self._get(key)
        if value is None:
            self._fail(key, f"it is missing. {suggest('', choices)}")
        if (word := str(value).lower()) not in choices:
            self._fail(key, f"'{str(value)[:80]}' is not known. {suggest(word[:80], choices)}")
        return word

    def _count(self, key: str, default: int) -> int:
        if (value := self._get(key)) is None:
            return default
        if not re.fullmatch(r"0*[1-9][0-9]{0,18}(\.0)?", str(value)):
            self._fail(key, f"write a whole number above 0, not {str(value)[:80]}.")
        return min(int(str(value).removesuffix(".0")[-19:]), NO_LIMIT)

    def _args(self, algorithm: str) -> tuple[str, ...]:
        given, roles = self._get("args"), (*_SIZES[algorithm], *TENSORS[algorithm])
        if not isinstance(given, list):
            self._fail("args", f"write a list of roles. {suggest('', roles)}")
        by_lower, args = {role.lower(): role for role in roles}, list[str]()
        for word in (str(item).strip()[:80] for item in given):
            if word.lower() not in by_lower:
                self._fail("args", f"'{word}' is no role of a {algorithm}. {suggest(word, roles)}")
            if by_lower[word.lower()] in args:
                self._fail("args", f"'{word}' is there twice. Keep one.")
            args.append(by_lower[word.lower()])
        splits = "K_split" in args or "K_cluster" in args
        if splits and "K" in args:
            self._fail("args", "K_split and K_cluster replace K. Remove one or the other.")
        optional = ("L", "K") if splits else ("L", "K_split", "K_cluster")
        for role in roles:
            if role not in (*args, *optional):
                self._fail("args", f"'{role}' is missing. Add it where the proc takes it.")
        return tuple(args)

    def _majors(self, algorithm: str) -> tuple[str, ...]:
        if algorithm == "gemv":
            return tuple(self._word(key, ["row"], "row") for key in _MAJOR_KEYS)
        return tuple(self._word(key, ["row", "col", "column"])[:3] for key in _MAJOR_KEYS)

    def _types(self) -> tuple[str, ...]:
        types = tuple(self._word(key, ["f32", "f16"], "f32") for key in _TYPE_KEYS)
        if types not in _TYPES:
            allowed = ", ".join("/".join(row) for row in _TYPES)
            key = "B_type" if types[0] != types[1] else "C_type"
            self._fail(key, f"{'/'.join(types)} is no combination. Choose from: {allowed}.")
        return types
