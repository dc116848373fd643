"""The flags that several commands take, so that each is spelt and read in one way."""

import argparse
from typing import Any

_SHARED: dict[str, dict[str, Any]] = {
    "--case": {
        "dest": "cases",
        "action": "append",
        "metavar": "CASE",
        "help": 'such as "m=n=k=1024,4096" or "m=256:4096:128 n=1536 k=512"; repeatable',
    },
    "--dtype": {
        "action": "append",
        "metavar": "TYPES",
        "help": "the signature's T, such as bf16 or tf32",
    },
    "--device": {"help": "cpu, cuda[:N], vulkan[:N] or all (a GPU if there is one)"},
    "--backward": {"action": "store_true", "help": "the gradients of an autograd function"},
    "--layout": {
        "action": "append",
        "metavar": "LAYOUTS",
        "help": "of the inputs: contiguous, padded, strided, misaligned",
    },
    "--no-tuned": {
        "dest": "tuned",
        "action": "store_false",
        "help": "ignore the winners of `tune`",
    },
    "--timeout": {
        "type": float,
        "metavar": "SECONDS",
        "help": "for one call, compiling included (120)",
    },
    "--seed": {"type": int, "metavar": "N", "help": "of the inputs and the shuffling (0)"},
    "--json": {"metavar": "FILE", "help": "write the result, with its raw samples; - prints it"},
    "--csv": {"metavar": "FILE", "help": "write one row for each run; - prints them"},
    "--html": {"metavar": "FILE", "help": "write the report, as one page"},
    "--target": {
        "action": "append",
        "metavar": "TARGETS",
        "help": "to compile for, such as sm_80,sm_100,gfx942 (this machine's GPU, or else sm_90)",
    },
    "--on": {
        "metavar": "PLACE",
        "help": "run there: ssh://[user@]host[:port], ray or ray://address",
    },
    "--cache": {"metavar": "cold|warm", "help": "the state of the cache before each call (cold)"},
    "--precision": {
        "metavar": "SHARE",
        "help": "stop once speed-ups are known to within this (1%%)",
    },
    "--budget": {
        "type": float,
        "metavar": "SECONDS",
        "help": "stop after this for each implementation (1)",
    },
    "--rounds": {"type": int, "metavar": "N", "help": "time exactly so many rounds instead"},
    "--band": {"metavar": "SHARE", "help": "differences within this read as the same (1%%)"},
    "--warmup": {"type": int, "metavar": "N", "help": "rounds that are not counted (1)"},
    "--timer": {"metavar": "auto|events", "help": "events leaves CUPTI to another profiler (auto)"},
}
_ALIASES = {"--dtype": ("--dtypes", "-d")}
TIMING = ("--cache", "--precision", "--budget", "--rounds", "--band", "--warmup", "--timer")


def add_shared(parser: argparse._ActionsContainer, *flags: str, **changes: Any) -> None:
    for flag in flags:
        parser.add_argument(flag, *_ALIASES.get(flag, ()), **_SHARED[flag] | changes)
