"""A JSON file as people and programs save it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from kernellab._model.errors import UsageError
from kernellab._model.places import short_path
from kernellab._model.reading import read_at_most


def read_json(path: Path, max_bytes: int) -> Any:
    shown = short_path(str(path))

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(twice, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise UsageError(f"{shown}: an entry sets '{twice}' twice. Keep one.")
        return found

    content = read_at_most(path, max_bytes)
    try:
        return json.loads(content, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        place = f"{shown}:{error.lineno}:{error.colno}"
        raise UsageError(f"{place}: {error.msg}. Correct the JSON there.") from None
    except UnicodeError:
        raise UsageError(f"{shown} is no text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{shown} nests hundreds of levels deep. Flatten it.") from None
    except UsageError:
        raise
    except ValueError:
        raise UsageError(f"{shown} has a number of thousands of digits. Correct it.") from None
