"""The flags that GPU Kernel Lab's scripts take."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a project with a config.yaml").add_argument
    add(
        "--backend",
        "--backends",
        dest="backends",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="only these back ends",
    )
    add("--sizes", action="extend", nargs="+", metavar="N,N", help="each sets every axis")
