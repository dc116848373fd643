"""Reading a file whose size has a limit, and text as people and programs save it."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType
from typing import Any

from kernellab._files.tracebacks import place_in, short_path
from kernellab._model.errors import ErrorCause, Place, UsageError

Pairs = Iterable[tuple[str, Any]]

_NOT_UTF8 = "is not in UTF-8. Save it as UTF-8."
# By what stands where the parser stopped. Its own message for most is "Expecting value".
_JSON_SLIPS = {
    r"//|/\*|#": "JSON has no comments. Remove this one.",
    r"```": "this marks a Markdown code block. Keep only what is inside it.",
    r",\s*[\]}]": "a comma follows the last item. Remove it.",
    r"['\u2018\u2019\u201c\u201d]": 'JSON takes only straight double quotes. Write ".',
    r"(True|False|None)\b": "this is Python. Write true, false or null.",
    r"\xa0": "this is a space that does not break. Write an ordinary one.",
    r"\s*\Z": "the JSON ends too early. Close its brackets, or copy it again.",
}


def bad_file(place: Place, predicate: str) -> UsageError:
    return UsageError(f"{place} {predicate}", cause="bad-file", place=place)


def read_at_most(path: Path, most_bytes: int, remedy: str = "Make it smaller.") -> bytes:
    shown = place_in(str(path))
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        cause: ErrorCause = "not-found" if isinstance(error, FileNotFoundError) else "bad-file"
        why = f"Cannot read {shown}: {error.strerror}."
        raise UsageError(why, cause=cause, place=shown) from None
    if len(content) > most_bytes:
        raise bad_file(shown, f"is larger than {most_bytes >> 20:,} MiB. {remedy}")
    return content


def decode(content: bytes, path: Path, errors: str = "strict") -> str:
    """UTF-8, with a byte-order mark or without. Every line ends in a line feed.

    With "replace", a stray byte does no harm. UTF-16 is refused even then: no text has a NUL.
    """
    with contextlib.suppress(UnicodeError):
        if b"\0" not in content:
            return content.decode("utf-8-sig", errors).replace("\r\n", "\n").replace("\r", "\n")
    raise bad_file(place_in(str(path)), _NOT_UTF8)


def read_text(path: Path, most_bytes: int, errors: str = "strict") -> str:
    return decode(read_at_most(path, most_bytes), path, errors)


def compile_python(source: bytes, path: Path) -> CodeType:
    """Python decodes it, since a source may declare its encoding."""
    if b"\0" in source:
        raise SyntaxError(f"it {_NOT_UTF8}")
    return compile(source, str(path), "exec", dont_inherit=True)


def read_json(path: Path, most_bytes: int, tidy: Callable[[Pairs], Pairs] = iter) -> Any:
    return parse_json(read_text(path, most_bytes), short_path(str(path)), tidy)


def parse_json(text: str, shown: str, tidy: Callable[[Pairs], Pairs], line: int = 1) -> Any:
    """Python's reader, which takes Infinity and NaN.

    Args:
        tidy: Is given the entries of each object.
        line: Of the file, where the text begins.
    """

    def unique(pairs: Pairs) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in tidy(pairs):
            if key in found and found[key] != value:
                why = f"{shown}: an entry sets '{key[:80]}' twice. Keep one."
                raise UsageError(why, cause="bad-file", place=Place(shown))
            found[key] = value
        return found

    if not text or text.isspace():
        raise bad_file(Place(shown), "is empty. Write it, or copy it again.")
    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        place = Place(shown, line + error.lineno - 1, error.colno)
        why = f"{place}:{error.colno}: {_cause(error)}"
        raise UsageError(why, cause="syntax", place=place) from None
    except RecursionError:
        raise bad_file(Place(shown), "nests hundreds of levels deep. Flatten it.") from None
    except UsageError:
        raise
    except ValueError:
        raise bad_file(Place(shown), "has a number of thousands of digits. Correct it.") from None


def _cause(error: json.JSONDecodeError) -> str:
    text, at = error.doc, error.pos
    if text.startswith(("]", "}"), at) and text[:at].rstrip().endswith(","):
        at = text.rindex(",", 0, at)  # Where Python 3.13 stops.
    for slip, cause in _JSON_SLIPS.items():
        if re.compile(slip).match(text, at):
            return cause
    return f"{error.msg.removesuffix(' at')} here. Correct the JSON."
