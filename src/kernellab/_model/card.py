"""What the lab knows of the device that a job runs on."""

from msgspec import Struct

from kernellab._model.formula import Value

CARD_VARIABLES = ["sm", "sms", "device", "dtype"]
"""What `requires` may name beside the case."""


class Card(Struct, frozen=True):
    kind: str
    name: str
    sm: int = 0
    sms: int = 0

    def variables(self, dtype: str | None) -> dict[str, Value]:
        return {"sm": self.sm, "sms": self.sms, "device": self.kind, "dtype": dtype or ""}
