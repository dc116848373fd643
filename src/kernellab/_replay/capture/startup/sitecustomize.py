"""Python imports this as it starts, since `kernellab capture` puts its folder on PYTHONPATH."""

import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    # The environment may have a module of this name too, which this one has hidden.
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
    try:
        guest = importlib.import_module("kernellab._replay.capture.guest")
    except ImportError as error:
        print(f"kernellab: {sys.executable} is not watched: {error}.", file=sys.stderr)
    else:
        guest.start()


if "KERNELLAB_CAPTURE" in os.environ:
    _start()
