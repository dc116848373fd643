import shutil
import subprocess
from pathlib import Path

import pytest

import kernellab as kl
from kernellab._toolchains import exo

EXAMPLES = Path(__file__).parents[3] / "examples" / "exo"


@pytest.fixture(scope="session")
def exocc(require):
    return require(exo.find("exocc"), "exocc")


@pytest.fixture(scope="session")
def built(exocc, tmp_path_factory):
    """`built("cpu")` is that example, compiled once for all tests. They must not change it."""
    home = tmp_path_factory.mktemp("exo")

    def built(name):
        if not (home / name).exists():
            shutil.copytree(EXAMPLES / name, home / name, ignore=shutil.ignore_patterns("bin"))
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("KERNELLAB_CACHE", str(home / "cache"))
                result = kl.compile(home / name)
            assert result, result
        return home / name

    return built


@pytest.fixture
def example(built, tmp_path, monkeypatch):
    """A copy of a compiled example, in a fresh current folder."""
    monkeypatch.chdir(tmp_path)
    return lambda name: Path(shutil.copytree(built(name), name))


@pytest.fixture
def started(monkeypatch):
    """The names of the programs that building starts from now on."""
    names, run = [], subprocess.run

    def noting(command, **options):
        names.append(Path(command[0]).name)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", noting)
    return names
