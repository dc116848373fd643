"""A script that times the lab's kernels and cases with nvbench."""

from collections.abc import Mapping, Sequence

_SCRIPT = '''\
"""Times kernels with nvbench, and takes its options. It needs: pip install cuda-bench"""

import os
import sys

import torch
from cuda import bench

import kernellab as kl

HOME = {home!r}  # Where the names below hold, from this file's folder.
PROBLEM = {problem!r}
IMPLS = {impls!r}
OPTIONS = {options!r}


def register(name, calls):
    def measure(state):
        call = calls[state.get_string("case")]
        if not call.run.time_us:
            state.skip(f"{{call.run.verdict}}: {{call.run.reason}}")
            return
        state.add_global_memory_reads(call.run.bytes or 0)
        state.add_element_count(int(call.run.flops or 0), "FLOP")
        with call.ready() as run:

            def launch(launch):
                with torch.cuda.stream(torch.cuda.ExternalStream(launch.get_stream().addressof())):
                    run()

            state.exec(launch, batched=False)

    bench.register(measure).set_name(name).add_string_axis("case", list(calls))


if __name__ == "__main__":
    start, groups = os.getcwd(), {{}}
    os.chdir(os.path.join(os.path.dirname(os.path.realpath(__file__)), HOME))
    checked = kl.calls(PROBLEM, *IMPLS, **OPTIONS)
    os.chdir(start)
    for call in checked:
        run = call.run
        case = " ".join([*(f"{{axis}}={{n}}" for axis, n in run.case.items()), str(run.dtype)])
        groups.setdefault(f"{{run.problem}}/{{run.impl}}", {{}})[case] = call
    for name, calls in groups.items():
        register(name, calls)
    bench.run_all_benchmarks(sys.argv)
    sys.exit(kl.Result([call.run for call in checked]).status)
'''


def script(problem: str, impls: Sequence[str], options: Mapping[str, object], home: str) -> str:
    return _SCRIPT.format(problem=problem, impls=list(impls), options=dict(options), home=home)
