"""A result in a notebook: the table that it prints, and under it the first plots."""

import base64
import html
from collections.abc import Sequence

from kernellab._report.plots import draw
from kernellab._report.sweeps import Sweep

_MOST_PLOTS = 4
_MOST_LINES = 300


def as_html(table: str, sweeps: Sequence[Sweep]) -> str:
    """It has no style sheet and no script, which a notebook would strip or let loose."""
    lines = table.splitlines()
    if (more := len(lines) - _MOST_LINES) > 0:  # The messages are at the end.
        half = _MOST_LINES // 2
        lines[half:-half] = [f"... {more:,} more lines. print(result) shows them all."]
    text = html.escape("\n".join(lines))
    parts = [f'<pre style="white-space: pre; overflow-x: auto">{text}</pre>']
    for sweep in sweeps[:_MOST_PLOTS]:
        picture = base64.b64encode(draw(sweep, ["png"])["png"]).decode()
        label = html.escape(f"Throughput of {sweep.title}")
        parts.append(f'<img width="650" alt="{label}" src="data:image/png;base64,{picture}">')
    if (more := len(sweeps) - _MOST_PLOTS) > 0:
        parts.append(f"<p>{more:,} more plots are left out. result.report(folder) writes them.</p>")
    return "\n".join(parts)
