"""Users' values as Python source that can only ever be data."""

import math


def literal(value: object) -> str | None:
    """None for what has no literal. No `__repr__` of a user's class is ever called."""
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        text = float.__repr__(value)
        return text if math.isfinite(value) else f'float("{text}")'
    if isinstance(value, str):
        text = str.__repr__(value)
        return text if '"' in text or "'" in value else f'"{text[1:-1]}"'
    if isinstance(value, tuple | list):
        items = list(filter(None, map(literal, value)))
        if len(items) < len(value):
            return None
        listed = ", ".join(items)
        return f"[{listed}]" if isinstance(value, list) else f"({listed}{',' * (len(items) == 1)})"
    if isinstance(value, dict):
        pairs = [(literal(key), literal(item)) for key, item in value.items()]
        is_whole = all(key and item for key, item in pairs)
        return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}" if is_whole else None
    return None
