"""The names of the bundled problems, found without importing them, and so without torch."""

from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "kernels"


def bundled_problems() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob("*/__init__.py"))
