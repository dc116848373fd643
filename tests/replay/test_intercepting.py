"""The reading of CUPTI's data, as a C compiler lays it out, and of real cubins."""

import ctypes
import shutil
import struct
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from cuda.bindings import driver as cu

from kernellab._binaries.cubin import (
    FUNCTION_SETTINGS,
    LAUNCH_ATTRIBUTES,
    Slot,
    Variable,
    interface_of,
    variables_of,
)
from kernellab._model.binary import Launch
from kernellab._runtimes.cuda import callbacks, intercepting
from kernellab._runtimes.cuda.launching import configuration
from kernellab._toolchains import programs

SLOTS = [Slot(0, 8), Slot(8, 8), Slot(16, 4)]


@pytest.fixture(scope="module")
def caller(require, tmp_path_factory):
    homes = (*programs.wheel_folders(), *programs.toolkit_folders())
    library = tmp_path_factory.mktemp("caller") / "caller.so"
    command = [require(shutil.which("cc"), "a C compiler"), "-shared", "-fPIC", "-o", library]
    command += [f"-I{home / 'include'}" for home in homes]
    subprocess.run([*command, Path(__file__).with_name("caller.c")], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def listener(caller, monkeypatch):
    def subscribe(receive):
        caller.subscribe(callback := callbacks._CALLBACK(receive))
        return SimpleNamespace(enable=lambda *_: None, callback=callback)

    def before(symbol, stopped, may_wait):
        seen.calls.append((symbol, stopped.call, stopped.call.arguments(SLOTS), may_wait))
        return seen.finish

    monkeypatch.setattr(intercepting, "Subscription", subscribe)
    seen = SimpleNamespace(calls=[], ends=[], errors=[], matches=bool, before=before)
    seen.finish, seen.failed = lambda *end: seen.ends.append(end), seen.errors.append
    seen.is_done, seen.interceptor = False, intercepting.Interceptor()
    seen.interceptor.listen(seen)
    return seen


@pytest.mark.parametrize(
    ("way", "stream", "attributes", "dropped"),
    [
        ("listed", 88, {}, []),
        ("cooperative", 2, {"cooperative": [1]}, []),
        ("packed", 88, {"cluster_dimension": [1, 2, 1], "priority": [-3]}, [1]),
    ],
)
def test_each_way_to_launch_is_read(caller, listener, way, stream, attributes, dropped):
    getattr(caller, f"launch_{way}")()
    [(symbol, call, arguments, _)] = listener.calls
    cluster = tuple(attributes.get("cluster_dimension", (1, 1, 1)))
    assert (symbol, call.handle, call.stream) == ("gather", 77, stream)
    assert call.launch == Launch((1, 2, 3), (4, 5, 6), 99, cluster)
    assert (call.attributes, call.dropped) == (attributes, dropped)
    assert struct.unpack("qqi", b"".join(arguments)) == (11, 22, 33)
    assert (listener.ends, listener.errors) == ([(True, b"a\0b")], [])


def test_nothing_waits_for_the_gpu_while_a_graph_is_recorded(caller, listener):
    for step in (caller.begin_graph, caller.launch_listed, caller.end_graph, caller.launch_listed):
        step()
    assert [may_wait for *_, may_wait in listener.calls] == [False, True]


def test_an_error_is_reported_and_holds_up_no_other_thread(caller, listener):
    listener.finish = lambda *_: 1 / 0
    caller.launch_listed()
    other = threading.Thread(target=caller.launch_listed, daemon=True)
    other.start()
    other.join(10)
    assert [type(error) for error in listener.errors] == [ZeroDivisionError] * 2


def test_a_listener_that_is_done_is_asked_no_more(caller, listener):
    listener.is_done = True
    for _ in range(2):
        caller.launch_listed()
    assert len(listener.calls) == len(listener.ends) == 1


def test_attributes_reach_the_driver_under_its_own_names():
    known = cu.CUlaunchAttributeID.__members__
    for name, attribute in LAUNCH_ATTRIBUTES.items():
        assert (
            known.get(f"CU_LAUNCH_ATTRIBUTE_{name.upper()}", attribute.number) == attribute.number
        )
    for name in FUNCTION_SETTINGS:
        assert hasattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.upper()}")
    attributes = {"priority": [-2], "cluster_dimension": [2, 4, 1]}
    config = configuration(Launch((8, 4, 1), (128, 1, 1), 1024), attributes, 0)
    priority, cluster = config.attrs
    assert (config.gridDimY, config.sharedMemBytes, config.numAttrs) == (4, 1024, 2)
    assert (priority.id, priority.value.priority) == (known["CU_LAUNCH_ATTRIBUTE_PRIORITY"], -2)
    assert (cluster.value.clusterDim.x, cluster.value.clusterDim.y) == (2, 4)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a", "sm_100"])
def test_a_cubin_states_its_parameters_and_variables(build, architecture):
    source = """
    struct Large { char bytes[20000]; };
    __constant__ int table[3] = {1, 2};
    __device__ int count, seven = 7, *address = &seven;
    extern "C" __global__ void small(char c, double* d) { *d = table[c] + count++ + *address; }
    extern "C" __global__ void large(int n, Large l) { count = l.bytes[n]; }
    """
    cubin = build(source, architecture)
    assert interface_of(cubin, "small").slots == [Slot(0, 1), Slot(8, 8)]
    assert interface_of(cubin, "large").slots == [Slot(0, 4), Slot(4, 20000)]
    assert sorted(variables_of(cubin)) == [
        Variable("count", False, b""),
        Variable("seven", False, b"\7"),
        Variable("table", True, b"\1\0\0\0\2"),
    ]
