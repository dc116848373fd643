"""The flags that say how to launch a kernel that is named by its file."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a kernel in a file, such as add.cu").add_argument
    add(
        "-k",
        "--kernel",
        metavar="NAME",
        help="of the file, such as 'add<float>'; or of a project, or all",
    )
    add("--grid", metavar="FORMULAS", help='blocks along up to three axes, such as "cdiv(n, 256)"')
    add("--block", metavar="FORMULAS", help="threads of a block, such as 256 or 16,16")
    add("--shared-bytes", metavar="FORMULA", help="dynamic shared memory (0)")
    add("--args", metavar="FORMULAS", help='what it is passed, such as "a, b, out, n, a.stride(0)"')
    add("--bindings", metavar="SLOTS", help='on Vulkan: such as "a=0:1 b=2:0", or spread')
    add("--constants", metavar="VALUES", help='of a .spv file, such as "BIAS=0.5, 3=n"')
