"""The parameters of a kernel, as the compiler itself states them in the binary.

A cubin gives only their sizes, and no types. So a few lines are added to the source, which make
the compiler write each parameter's type into a constant, with typedefs and templates resolved.
"""

import re
from dataclasses import dataclass

from kernellab._toolchains.nvcc import LAST_ERROR_SOURCE

_KINDS = ("struct", "bool", "signed", "unsigned", "float", "bfloat")
_TYPES = {
    "bool": ["bool"],
    "signed": ["char", "signed char", "short", "int", "long", "long long"],
    "unsigned": [f"unsigned {name}" for name in ("char", "short", "int", "long", "long long")],
    "float": ["float", "double"],
}
_CASES = "\n".join(
    f"template <> struct of<{name}> : is<{_KINDS.index(kind)}, sizeof({name})> {{}};"
    for kind, names in _TYPES.items()
    for name in names
)
_PROBE = """
#line 1 "kernellab"
struct __half;
struct __nv_bfloat16;
namespace kernellab_probe {
template <int K, int S, int P = 0> struct is { enum { kind = K, size = S, depth = P }; };
template <class T> struct of : is<0, 0> {};
%(cases)s
template <> struct of<__half> : is<4, 2> {};
template <> struct of<__nv_bfloat16> : is<5, 2> {};
template <class T> struct of<const T> : of<T> {};
template <class T> struct of<volatile T> : of<T> {};
template <class T> struct of<const volatile T> : of<T> {};
template <class T> struct of<T*> : is<of<T>::kind, of<T>::size, of<T>::depth + 1> {};
template <class T> struct of<T* __restrict__> : of<T*> {};
template <class F> struct list;
template <class R, class... A> struct list<R (*)(A...)> {
  struct type { unsigned words[sizeof...(A) + 1]; };
  static constexpr __host__ __device__ type value() {
    return {{unsigned(of<A>::kind | of<A>::size << 4 | of<A>::depth << 8 | sizeof(A) << 12)...,
             ~0u}};
  }
};
template <class R, class... A> struct list<R (*)(A...) noexcept> : list<R (*)(A...)> {};
}
typedef kernellab_probe::list<decltype(&%(name)s)> kernellab_list;
extern "C" { __device__ kernellab_list::type kernellab_parameters = kernellab_list::value(); }
"""
_ENTRY = 'extern "C" { __device__ decltype(&%(name)s) kernellab_entry = &%(name)s; }\n'


@dataclass(frozen=True)
class Parameter:
    """
    Attributes:
        kind, element_bytes: Of the value, or of what a pointer points to. Whatever is no plain
            number counts as a struct, whose `element_bytes` are 0.
        nbytes: Of the parameter itself.
    """

    name: str
    kind: str
    element_bytes: int
    is_pointer: bool
    nbytes: int

    @property
    def dtype(self) -> str | None:
        """The lab's name for its type, or for the type that it points to."""
        letters = {"signed": "i", "unsigned": "u", "float": "f", "bfloat": "bf"}
        if self.kind in letters:
            return f"{letters[self.kind]}{8 * self.element_bytes}"
        return "bool" if self.kind == "bool" else None

    def __str__(self) -> str:
        type_ = self.dtype or ("void" if self.is_pointer else f"{self.nbytes} bytes")
        return f"{type_}{'*' if self.is_pointer else ''} {self.name}".strip()


def probe(name: str, is_kernel: bool) -> str:
    """What to add to the source. Taking a kernel's address also instantiates a template."""
    return (_PROBE + (_ENTRY if is_kernel else LAST_ERROR_SOURCE)) % {"name": name, "cases": _CASES}


def entry_symbol(ptx: str) -> str | None:
    """None if the name is that of no kernel."""
    found = re.search(r"\bkernellab_entry = ([\w$]+);", ptx)
    return found[1] if found and f".entry {found[1]}(" in ptx else None


def required_cluster(ptx: str, symbol: str) -> tuple[int, int, int]:
    """What `__cluster_dims__` says."""
    heading = ptx.partition(f".entry {symbol}(")[2].partition("{")[0]
    found = re.search(r"\.reqnctapercluster (\d+), (\d+), (\d+)", heading)
    return (int(found[1]), int(found[2]), int(found[3])) if found else (1, 1, 1)


def parameters(ptx: str, names: list[str] | None) -> list[Parameter]:
    found = re.search(r"\.b8 kernellab_parameters\[\d+\] = \{([^}]*)\}", ptx)
    assert found
    raw = bytes(map(int, found[1].split(",")))
    words = [int.from_bytes(raw[at : at + 4], "little") for at in range(0, len(raw) - 4, 4)]
    if names is None or len(names) != len(words):
        names = [""] * len(words)
    return [_parameter(name, word) for name, word in zip(names, words, strict=True)]


def _parameter(name: str, word: int) -> Parameter:
    depth = word >> 8 & 15
    kind, element_bytes = (_KINDS[word & 15], word >> 4 & 15) if depth < 2 else ("struct", 0)
    return Parameter(name, kind, element_bytes, depth > 0, word >> 12)
