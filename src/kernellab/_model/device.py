"""What the lab knows of the device that a job runs on."""

from msgspec import Struct

from kernellab._model.cases import Case
from kernellab._model.formula import Value

DEVICE_VARIABLES = ["sm", "sms", "device", "dtype", "layout"]
"""What `requires` may name beside the case."""


class DeviceInfo(Struct, frozen=True):
    kind: str
    name: str
    sm: int = 0
    sms: int = 0

    def variables(self, case: Case) -> dict[str, Value]:
        """All that `requires` may name."""
        own: dict[str, Value] = {"sm": self.sm, "sms": self.sms, "device": self.kind}
        return {"layout": case.layout, **case.values, **own, "dtype": case.dtype or ""}
