"""The executors that `--on` and `--device` ask for."""

import contextlib
from collections.abc import Iterator, Sequence

from kernellab._model.address import Address, read_address
from kernellab._model.errors import UsageError
from kernellab._model.options import ALL_GPUS, Options
from kernellab._remote.agent import count_gpus
from kernellab._remote.executor import RemoteExecutor
from kernellab._remote.ssh import SshLink
from kernellab._workers.executor import LocalExecutor
from kernellab._workers.pool import Executor, Lost


@contextlib.contextmanager
def executors_for(options: Options) -> Iterator[Sequence[Executor]]:
    if not options.on:
        devices = local_devices()
        yield [LocalExecutor(device, len(devices)) for device in devices]
    elif (address := read_address(options.on)).scheme == "ssh":
        yield _over_ssh(address, options.device)
    else:
        from kernellab._remote import ray_cluster

        device = "cuda" if options.device == ALL_GPUS else options.device
        if device and ":" in device:
            raise UsageError(f"Ray picks the GPUs. Write --device {device.partition(':')[0]}.")
        with ray_cluster.connected(address):
            links = ray_cluster.links(device)
            yield [RemoteExecutor(link, options.on, device, among) for link, among in links]


def local_devices() -> list[str]:
    return _devices(count_gpus(), "here")


def _devices(gpus: int, where: str) -> list[str]:
    if not gpus:
        raise UsageError(
            f"--device all spreads cases over CUDA GPUs, and torch sees none {where}. "
            "Leave it out, or run `kernellab doctor`."
        )
    return [f"cuda:{index}" for index in range(gpus)]


def _over_ssh(address: Address, device: str | None) -> list[RemoteExecutor]:
    """The first connects now, while no progress bar is in the way of ssh's questions."""
    host = str(address.host)
    first = RemoteExecutor(SshLink(address), host, device)
    try:
        first.open(counts_gpus=device == ALL_GPUS)
        if device != ALL_GPUS:
            return [first]
        assert first.greeting
        first.device, *others = _devices(first.greeting.gpus, f"on {host}")
    except BaseException as error:
        first.stop()
        first.close()
        if isinstance(error, Lost):
            raise UsageError(str(error)) from None
        raise
    first.among = 1 + len(others)
    return [
        first,
        *(RemoteExecutor(SshLink(address), host, other, first.among) for other in others),
    ]
