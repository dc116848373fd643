"""The flags that GPU Kernel Lab's scripts take."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a project with a config.yaml").add_argument
    add("-c", "--config", metavar="FILE", help="the project's file, in PROBLEM's place")
    add(
        "-b",
        "--backend",
        "--backends",
        dest="backends",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="only these back ends",
    )
    add("-s", "--sizes", action="extend", nargs="+", metavar="N,N", help="each sets every axis")
