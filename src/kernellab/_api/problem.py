"""The Problem that users write, which may leave its signature to an example."""

import sys
from dataclasses import InitVar, dataclass, field
from typing import Any

from kernellab._model import problem as model
from kernellab._model.errors import UsageError


@dataclass(frozen=True, eq=False, repr=False)
class Problem(model.Problem):
    __doc__ = f"""{str(model.Problem.__doc__).rstrip()}
        example: The arguments of one call, from which the signature and a case are written.
    """

    signature: str = ""
    example: InitVar[Any] = field(default=None, kw_only=True)

    def __post_init__(self, example: object) -> None:
        if (example is None) == (self.signature == ""):
            raise UsageError(
                "A problem takes either a signature, such as 'x:f32[n] -> f32[n]', or the "
                "arguments of one call, as example=(x, w)."
            )
        torch = sys.modules.get("torch")
        is_module = torch and isinstance(self.reference, torch.nn.Module)
        is_open = callable(self.reference) and not self._form and (example is not None or is_module)
        if is_open:
            from kernellab._check.examples import statement

            if example is None:
                stated = statement.with_weights(self.reference, self.signature)  # type: ignore[arg-type]
            else:
                stated = statement.of_example(self.reference, example)
            for name, value in stated.items():
                if name == "signature" or not getattr(self, name):
                    object.__setattr__(self, name, value)
        super().__post_init__()
        if is_open and example is None and (more := statement.with_state(self)):
            vars(self).update(more)
            self._read_signature()

    def __repr__(self) -> str:
        """As it would be written with a signature."""
        given = {name: getattr(self, name) for name in ("cases", "flops", "mutates", "precision")}
        words = [model.name_of(self.reference), f'"{self.signature}"']
        words += [f"{name}={value!r}" for name, value in given.items() if value]
        return f"kl.Problem({', '.join(words)})"
