"""A GPU made of the host's memory, so that all but the driver's own calls runs without one.

Its cubins are real, and say how the kernels are called. What they compute is done in Python,
on the raw addresses that a launch passes.
"""

import ctypes
import functools
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import kernellab as kl
from kernellab._check.settings import TorchSettings
from kernellab._formats.replay import cuda_bundle
from kernellab._jobs.pickling import PythonObjects
from kernellab._jobs.records import PlanJob, ProblemRef
from kernellab._model.binary import Launch
from kernellab._model.capture import Request
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import Unsupported
from kernellab._model.options import Options
from kernellab._model.replay import Replay
from kernellab._replay.capture import memory_map
from kernellab._replay.capture.capturer import Capturer
from kernellab._session.session import Session
from kernellab._toolchains import nvrtc

SOURCE = """
struct Job { int n; const float* x; long long stride; float* y; };
__constant__ float factor = 2;
__device__ int calls;
extern "C" __global__ void scale(Job j) { j.y[threadIdx.x] = factor * j.x[threadIdx.x * j.stride]; }
extern "C" __global__ void gather(float** rows, float* out, int n) { out[n] = *rows[n]; calls++; }
extern "C" __global__ void point(float** slot, float* x) { *slot = x + 1; }
"""


def at(address, count, dtype=np.float32):
    raw = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(raw, dtype)


def scale(job, factor=2.0):
    n, x, stride, y = struct.unpack("iPqP", job)
    at(y, n)[:] = factor * at(x, (n - 1) * stride + 1)[::stride]


def gather(rows, out, n, **_):
    (rows, out), [n] = struct.unpack("2P", rows + out), struct.unpack("i", n)
    at(out, n)[:] = [at(int(row), 1)[0] for row in at(rows, n, np.uint64)]


def point(slot, x, **_):
    slot, x = struct.unpack("2P", slot + x)
    at(slot, 1, np.uint64)[0] = x + 4


@pytest.fixture(scope="session")
def build():
    @functools.cache
    def build(source=SOURCE, architecture="sm_90"):
        return nvrtc.compile_source(source, Path("kernels.cu"), architecture).products["cubin"]

    return build


class HostCard:
    def __init__(self, cubin, out):
        self.cubin, self.out = cubin, out
        self.kernels = {"scale": scale, "gather": gather, "point": point}
        self.allocations, self.variables = [], {}
        self.on_host = []
        self.listener, self.fault = None, None

    def new(self, values, dtype=torch.float32):
        tensor = torch.as_tensor(values, dtype=dtype).clone()
        self.allocations.append(tensor)
        return tensor

    def capture(self, **options):
        self.listener = Capturer(Request(out=str(self.out), **options))
        return self.listener.tally

    def scale(self, x, y, **options):
        job = struct.pack("iPqP", len(y), x.data_ptr(), x.stride(0), y.data_ptr())
        self.launch("scale", job, **options)

    def launch(self, symbol, *arguments, in_graph=False):
        listener, finish = self.listener, None
        try:
            if listener and listener.matches(symbol):
                finish = listener.before(symbol, self._stopped(arguments, in_graph), True)
            self._has_faulted = self.fault
            if not self.fault:
                self.kernels[symbol](*arguments, **constants_of(self.variables))
            if finish:
                finish(True, self.cubin)
        except Unsupported as error:
            listener.failed(error)

    def _stopped(self, arguments, in_graph):
        self._has_faulted = None
        launch = Launch((1, 1, 1), (32, 1, 1))
        return SimpleNamespace(
            call=SimpleNamespace(launch=launch, attributes={"priority": [-1]}, dropped=[]),
            is_for_graph=lambda: in_graph,
            synchronize=self._synchronize,
            info=lambda: DeviceInfo("cuda", "A GPU on the host", 90, 132),
            arguments=lambda: arguments,
            settings=dict,
            variable=self.variables.get,
            mapping=self._mapping,
            is_elsewhere=lambda address: address in self.on_host,
            read=lambda address, nbytes: at(address, nbytes, np.uint8).copy(),
        )

    def _synchronize(self):
        if self._has_faulted:
            raise RuntimeError(self.fault)

    def _mapping(self, address):
        spans = ((t.data_ptr(), t.data_ptr() + t.nbytes) for t in self.allocations)
        return next(((start, end) for start, end in spans if start <= address < end), None)


def constants_of(variables):
    return {"factor": struct.unpack("f", variables["factor"])[0]} if "factor" in variables else {}


@pytest.fixture
def card(build, tmp_path, monkeypatch):
    monkeypatch.setattr(memory_map, "tensors", functools.partial(memory_map.tensors, "cpu"))
    monkeypatch.setattr(memory_map, "blocks", list)
    return HostCard(build(), tmp_path / "bundles")


@pytest.fixture
def bundle(card):
    tally = card.capture()
    card.scale(card.new(range(1, 65)), card.new([7] * 64))
    return Path(tally.saved[0].folder)


@pytest.fixture
def replayed(card, monkeypatch):
    """The runs of a replay through the lab's own check. `doing` says what other cubins compute."""
    others = {}

    def load(cubin, symbol):
        variables, kernel = {}, others.get(cubin) or card.kernels[symbol]
        return SimpleNamespace(
            configure=lambda settings: None,
            set_variable=variables.__setitem__,
            launch=lambda _, arguments, __: kernel(*arguments, **constants_of(variables)),
        )

    def run_replay(replay, *_):
        loader = "kernellab._formats.replay.loading:load"
        ref, session = ProblemRef(None, [], replay=replay, loader=loader), Session()
        here = PythonObjects(None, [], None, TorchSettings())
        session._on_one_device(PlanJob("check", ref, Options(device="cpu")), here)
        return kl.Result([build.run for build in session._builds()])

    def replayed(folder, doing=(), expected=(), **options):
        others.update({Path(path).read_bytes(): doing[path] for path in doing})
        files = {"others": list(map(str, doing)), "expected": list(map(str, expected))}
        options = {"outputs": None, "tolerance": None, **files, **options}
        return run_replay(Replay(folder=str(folder), **options)).runs

    monkeypatch.setattr(cuda_bundle, "LoadedKernel", load)
    monkeypatch.setattr("kernellab._api.replaying.run_replay", run_replay)
    return replayed
