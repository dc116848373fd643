"""A solution's sources to a function: Python is imported, and C++ is built."""

import importlib
import os
import re
import sys
from functools import cached_property
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from kernellab._binaries.launch_log import CompileError, NeedsGpu
from kernellab._files.imports import ImportScope
from kernellab._formats.suites.definitions import CompileOptions, SolutionFile
from kernellab._formats.suites.sources import NEEDS_A_GPU, build_folder, callable_in, loading, stage
from kernellab._model.errors import NotInstalled

_CPP = (".cpp", ".cc", ".cxx", ".c")
_LIBRARIES = {"cublas": ["-lcublas", "-lcublasLt"], "cudnn": ["-lcudnn"]}
_MISSING = re.compile(
    r"((?:cutlass|cute)/\S+|cudnn\S*|cublas\S*): No such file|cannot find (-lcu\w+)"
)
_SHOWN_ERRORS = 6


class Sources:
    def __init__(self, solution: SolutionFile, shown: Path) -> None:
        self._solution, self._spec, self._shown = solution, solution.spec, shown
        self._module: object = None
        self.imports = ImportScope([self._folder / "src"])

    def function(self, device: torch.device) -> Any:
        file, name = self._spec.entry
        if self._module is None:
            if device.type == "cpu" and self._files(".cu"):
                raise NeedsGpu(NEEDS_A_GPU)
            with loading(self._folder, device):
                self._module = self._imported(file) if file.endswith(".py") else self._built()
        return callable_in(self._module, name, f"{self._shown}: {file}")

    @cached_property
    def _folder(self) -> Path:
        folder = build_folder(self._solution)
        for source in self._solution.sources:
            stage(folder / "src" / source.path, str(source.content))
        return folder

    def _files(self, *suffixes: str) -> list[str]:
        paths = (self._folder / "src" / source.path for source in self._solution.sources)
        return [str(path) for path in paths if path.suffix in suffixes]

    def _imported(self, file: str) -> object:
        """Its files import one another by their bare names, or as members of one package."""
        home = str(self._folder / "src")
        spec = ModuleSpec(f"kernellab_{self._folder.name.replace('-', '_')}", None, is_package=True)
        spec.submodule_search_locations = [home]
        sys.modules[spec.name] = module_from_spec(spec)
        return importlib.import_module(
            ".".join([spec.name, *PurePosixPath(file).with_suffix("").parts])
        )

    def _built(self) -> object:
        """flashinfer-bench, whose files say `language`, binds through TVM unless told otherwise."""
        binding = self._spec.binding or ("tvm-ffi" if self._spec.language else "torch")
        try:
            return self._with_tvm() if binding == "tvm-ffi" else self._with_torch()
        except (RuntimeError, OSError) as error:
            text = str(error).replace(f"{self._folder / 'src'}/", "")
            if re.search(r"Ninja is required|CUDA_HOME", text) and "error:" not in text:
                raise NotInstalled(f"It cannot be built here. {text}") from None
            if missing := _MISSING.search(text):
                hint = "Install it. CUTLASS_DIR names the folder of CUTLASS."
                raise NotInstalled(f"It needs {missing[1] or missing[2]}. {hint}") from None
            errors = re.findall(r"^.*\berror\b ?:.*", text, re.MULTILINE)[:_SHOWN_ERRORS]
            raise CompileError("\n".join(errors) or text[-1000:]) from None

    def _includes(self) -> list[str]:
        cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
        return list(
            map(str, (self._folder / "src", cutlass / "include", cutlass / "tools/util/include"))
        )

    def _with_torch(self) -> object:
        from torch.utils import cpp_extension

        options = self._spec.compile_options or CompileOptions([], [], [])
        libraries = [f for d in self._spec.dependencies or () for f in _LIBRARIES.get(d, ())]
        flags = [*options.ld_flags, *libraries]
        return cpp_extension.load(
            self._folder.name.replace("-", "_"),
            self._files(".cu", *_CPP),
            extra_cflags=options.cflags,
            extra_cuda_cflags=options.cuda_cflags,
            extra_ldflags=[flag for flag in flags if self._files(".cu") or flag != "-lcuda"],
            extra_include_paths=self._includes(),
        )

    def _with_tvm(self) -> object:
        try:
            tvm_ffi, cpp = map(importlib.import_module, ("tvm_ffi", "tvm_ffi.cpp"))
        except ImportError:
            raise NotInstalled("It binds through TVM: pip install apache-tvm-ffi.") from None
        library = cpp.build(
            "solution",
            cpp_files=self._files(*_CPP),
            cuda_files=self._files(".cu"),
            extra_include_paths=self._includes(),
            extra_ldflags=["-lcuda", "-lcublas"] if self._files(".cu") else [],
            build_directory=str(self._folder / "tvm"),
        )
        return tvm_ffi.load_module(library)
