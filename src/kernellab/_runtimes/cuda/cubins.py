"""The cubins that a process has loaded, and which of them a kernel came from."""

from collections.abc import Iterable, Sequence

from kernellab._model.errors import Unsupported
from kernellab._toolchains.cubin import Slot, code_of, has_kernel, interface_of


class Cubins:
    """A name is not enough: every configuration of an autotuned kernel has the same."""

    def __init__(self) -> None:
        self.loaded: list[bytes] = []
        self._by_owner: dict[int, list[bytes]] = {}

    def add(self, cubin: bytes) -> None:
        if cubin.startswith(b"\x7fELF"):
            self.loaded.append(cubin)

    def assign(self, owner: int, cubins: Iterable[bytes]) -> None:
        """The driver gives a handle out again once its module is unloaded."""
        self._by_owner[owner] = list(cubins)

    def find(self, symbol: str, slots: Sequence[Slot], owners: Iterable[int]) -> bytes:
        owned = [cubin for owner in owners for cubin in self._by_owner.get(owner, ())]
        claimed = {id(cubin) for cubins in self._by_owner.values() for cubin in cubins}
        for cubins in (owned, [c for c in self.loaded if id(c) not in claimed], self.loaded):
            named = (cubin for cubin in reversed(cubins) if has_kernel(cubin, symbol))
            fitting = [cubin for cubin in named if interface_of(cubin, symbol).slots == slots]
            if len({code_of(cubin, symbol) for cubin in fitting}) > 1:
                raise Unsupported(
                    f"{len(fitting)} different cubins have a kernel of its name, and the driver "
                    "does not tell which ran. Let the program load only one of them."
                )
            if fitting:
                return fitting[0]
        raise Unsupported(
            "Its cubin was loaded before the capture was made. Make it at the program's start, "
            "`capture = kl.capture(DIR)`, and enter it later; or use `kernellab capture`."
        )
