import json
import random
import re

import pytest

import kernellab as kl
from kernellab._formats.sporkbench.manifest import NO_LIMIT, read_manifest
from kernellab._formats.sporkbench.sweeps import default_cases
from kernellab._frontends.exo.procs import read_procs

GEMM = {
    "algorithm": "gemm",
    "proc": "p",
    "args": ["M", "N", "K", "A", "B", "C"],
    "A_major": "row",
    "B_major": "col",
    "C_major": "column",
}


@pytest.fixture
def read(write):
    def read(content):
        path = write("exocc_a.py.json", "")
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_manifest(path)

    return read


def test_defaults_are_sporkbenchs(read):
    split = {**GEMM, "args": ["L", "M", "N", "K_split", "K_cluster", *"ABC"], "row_major": True}
    plain, split = read([GEMM, split])
    assert (plain.types, plain.majors) == (("f32",) * 3, ("row", "col", "col"))
    assert [plain.divisors[size] for size in "LMNK"] == [1, 4, 4, 4]
    assert [plain.maxima[size] for size in ("L", "K_split", "M")] == [1, 1, NO_LIMIT]
    assert [split.divisors[size] for size in ("K_split", "K_cluster")] == [1, 4]
    assert [split.maxima[size] for size in ("L", "K_split")] == [NO_LIMIT] * 2


def test_it_reads_the_same_however_it_was_saved(read):
    clean = read([{**GEMM, "K_max": 64}])
    untidy = {key.upper(): value for key, value in GEMM.items()}
    untidy |= {"A_MAJOR": " Row", "ARGS": [*"mnkabc"], "k_max": "64", "M_max": "", "A_type": None}
    text = json.dumps([untidy], indent=1).replace("\n", "\r\n")
    assert read(text.encode("utf-8-sig")) == clean


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"algorithm": "gemmm"}, "algorithm: .*Did you mean 'gemm'"),
        ({"K_divsor": 4}, "K_divsor: .*Did you mean 'K_divisor'"),
        ({"B_major": None}, "B_major: it is missing"),
        ({"M_max": 0}, "M_max: write a whole number"),
        ({"M_max": 2}, "M_divisor: no M up to 2"),
        ({"args": [*"MNABC"]}, "args: 'K' is missing"),
        ({"args": [*"MNKKABC"]}, "args: 'K' is there twice"),
        ({"args": ["K_split", *"MNKABC"]}, "args: K_split and K_cluster replace K"),
        ({"C_type": "f16"}, "C_type: f32/f32/f16 is no combination"),
    ],
)
def test_a_bad_one_names_the_file_the_entry_and_the_key(read, change, said):
    with pytest.raises(kl.UsageError, match=rf"^exocc_a.py.json: entry 2 \(p\): {said}"):
        read([GEMM, GEMM | change])


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'[\n{"proc": }]', ":2:10: "),
        (b"", " is empty"),
        (b"{}", "is no list"),
        (b"[1]", "entry 1 is no object"),
        (b'[{"proc": "a", "proc": "b"}]', "sets 'proc' twice"),
        (b"[" * 100_000, "nests"),
        (b" " * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_manifest_is_refused(read, content, said):
    with pytest.raises(kl.UsageError, match=rf"exocc_a.py.json.*{re.escape(said)}"):
        read(content)


def test_any_values_are_read_or_refused(read):
    chance, outcomes = random.Random(0), set()
    keys = [*GEMM, "K_max", "L_divisor", "K_cluster_divisor", "A_type", ""]
    values = [None, True, -1, 8, 1e99, 10**40, "", "row", "gemv", "f16", [], [[]], {}, ["M"], "\0"]
    for _ in range(300):
        entry = GEMM | {chance.choice(keys): chance.choice(values) for _ in range(2)}
        try:
            outcomes.add(all(n > 0 for n in read([entry])[0].divisors.values()))
        except kl.UsageError as error:
            outcomes.add("refused" if "entry 1" in str(error) else str(error))
    assert outcomes == {True, "refused"}


def test_a_header_gives_types_shapes_and_asserts():
    comment = (
        "// p(\n//     n : size,\n//     a : f16[n / 2, 4] @Far,\n//     w : [f32][n] @DRAM\n// )\n"
    )
    head = "void p( void *ctxt, int_fast32_t n, const exo_f16* a, struct exo_win_1f32 w )"
    body = " {\n  EXO_ASSUME(n % 2 == 0 && n <= 64);\n  EXO_ASSUME(w.strides[0] == 1);\n}"
    proc = read_procs(f"{comment}{head};", f"{comment}{head}{body}")["p"]
    assert [(p.kind, p.dtype, p.is_const, p.shape, p.memory) for p in proc.parameters] == [
        ("size", None, False, None, ""),
        ("tensor", "f16", True, ("n // 2", "4"), "Far"),
        ("window", "f32", False, ("n",), "DRAM"),
    ]
    assert proc.asserts == ("n % 2 == 0 and n <= 64",)


def test_the_sweeps_depend_on_the_gpu():
    counts = {(a, sm): len(default_cases(a, sm)) for a in ("gemm", "gemv") for sm in (80, 90)}
    assert counts == {("gemm", 80): 16, ("gemm", 90): 68, ("gemv", 80): 8, ("gemv", 90): 14}
    assert {"L": 1, "M": 4096, "N": 1536, "K": 65536} in default_cases("gemm", 90)
