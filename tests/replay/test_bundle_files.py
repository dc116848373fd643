"""A bundle on disk: what is refused, and what the commands make of a whole one."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kernellab as kl
from kernellab._model.errors import UsageError
from kernellab._replay.bundle.folder import checksum, read_bundle, read_launch
from kernellab._replay.bundle.rebuilt import candidates

SAMPLE = Path(__file__).parents[1] / "samples/bundle-1"
FILES = ["bundle.json", "kernel.cubin", "memory.safetensors"]
EXACT = "It gives the expected outputs bit for bit."
STRUCT = "struct J { int n; float* x; long s; float* y; };"


@pytest.fixture
def sample(tmp_path):
    return Path(shutil.copytree(SAMPLE, tmp_path / "sample"))


def rewrite(folder, change):
    document = json.loads((folder / "bundle.json").read_text())
    change(document)
    (folder / "bundle.json").write_text(json.dumps(document | {"checksum": checksum(document)}))


def test_the_first_version_still_replays(replayed):
    assert replayed(SAMPLE)[0].notes == [EXACT]


def test_other_line_ends_and_a_byte_order_mark_do_no_harm(sample):
    text = (sample / "bundle.json").read_text().replace("\n", "\r\n")
    (sample / "bundle.json").write_bytes(text.encode("utf-8-sig"))
    assert read_launch(sample) == read_launch(SAMPLE)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("harm", ["cut off", "damaged", "link"])
def test_a_harmed_file_is_refused_by_name(sample, cli, name, harm):
    content = (sample / name).read_bytes()
    if harm == "link":
        (sample / name).unlink()
        (sample / name).symlink_to(SAMPLE / name)
    elif harm == "cut off":
        (sample / name).write_bytes(content[: len(content) // 2])
    elif name == "bundle.json":
        (sample / name).write_bytes(content.replace(b" 32,", b" 33,"))
    else:
        (sample / name).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    done = cli("replay", sample)
    assert done.returncode == 2
    assert f"{sample / name} is " in done.stderr
    assert harm in done.stderr


def test_a_newer_bundle_asks_for_a_newer_lab(sample, cli):
    (sample / "bundle.json").write_text('{"schema": 2, "all": "new"}')
    done = cli("replay", sample)
    assert (done.returncode, "Upgrade kernellab" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda d: d["arguments"][0]["pointers"][0].update(at=30), "outside the bundle"),
        (lambda d: d["arguments"][0]["pointers"][0].update(buffer="other"), "outside the bundle"),
        (lambda d: d["arguments"].append({"value": "00"}), "no kernel that takes"),
        (lambda d: d["buffers"][0].update(nbytes=2**50), "16 GiB"),
        (lambda d: d["buffers"][0].update(nbytes=4), "not what bundle.json describes"),
        (lambda d: d["buffers"][0].update(name="../up"), r"buffers\[0\].name"),
        (lambda d: d["buffers"][0].update(changed=[0, 4]), "arg0_8.after"),
        (lambda d: d["buffers"][0].update(dtype="f17"), "cannot hold"),
        (lambda d: d["launch"].update(grid=[0, 1, 1]), "no GPU takes"),
        (lambda d: d["attributes"].update(priority=[1] * 99), "99 values"),
        (lambda d: d.update(kernel="absent"), "no kernel that takes"),
        (lambda d: d.pop("files"), "damaged"),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(sample, change, said):
    rewrite(sample, change)
    with pytest.raises(UsageError, match=said):
        read_bundle(sample)


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(name=st.sampled_from(FILES), place=st.floats(0, 0.999), junk=st.binary(max_size=3))
def test_no_change_of_bytes_is_read_as_another_launch(sample, name, place, junk):
    content = (SAMPLE / name).read_bytes()
    at = int(place * len(content))
    (sample / name).write_bytes(content[:at] + junk + content[at + 1 :])
    try:
        bundle = read_bundle(sample)
    except UsageError:
        return
    finally:
        (sample / name).write_bytes(content)
    whole = read_bundle(SAMPLE)
    assert (bundle.manifest, bundle.cubin) == (whole.manifest, whole.cubin)
    assert all((bundle.before[key] == array).all() for key, array in whole.before.items())


@pytest.mark.parametrize("step", ["save_file", "checksum"])
def test_a_killed_capture_leaves_no_bundle(tmp_path, cli, python, step):
    script = f"""
import os, pathlib, sys
from kernellab._replay.bundle import folder
bundle = folder.read_bundle(pathlib.Path(sys.argv[1]))
folder.{step} = lambda *_: os.kill(os.getpid(), 9)
folder.write_bundle(pathlib.Path(sys.argv[2]), "scale", bundle)
"""
    assert python("-c", script, SAMPLE, tmp_path / "out").returncode == -signal.SIGKILL
    [draft] = os.listdir(tmp_path / "out")
    assert draft.startswith(".")
    for folder in (tmp_path / "out", tmp_path / "out" / draft):
        assert "holds no" in cli("replay", folder).stderr


def test_a_folder_of_several_bundles_asks_for_one(tmp_path, cli):
    for name in ("001-scale", "002-scale"):
        shutil.copytree(SAMPLE, tmp_path / "out" / name)
    assert "holds 2 bundles" in cli("replay", tmp_path / "out").stderr


def test_compile_and_diff_take_bundles(bundle, build, tmp_path, cli):
    [binary] = kl.compile(bundle.parent, out=tmp_path / "built").binaries
    assert (binary.name, binary.target, binary.launch.block) == ("scale", "sm_90", (32, 1, 1))
    assert "FMUL" in binary.text("sass")
    assert next((tmp_path / "built").rglob("*.cubin")).read_bytes() == binary.stages["cubin"]
    assert kl.diff(bundle, bundle.parent).same
    source = STRUCT + 'extern "C" __global__ void scale(J j) { *j.y = 1 / *j.x; }'
    (tmp_path / "other.cubin").write_bytes(build(source))
    assert "the code differs" in cli("diff", bundle, tmp_path / "other.cubin").stdout
    assert "compiled already" in cli("compile", bundle, "--target", "sm_80").stderr


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('extern "C" __global__ void scale(float* x) {}', "parameters of [8] bytes"),
        ("__global__ void a() {} __global__ void b() {}", "has 2 kernels"),
    ],
)
def test_a_cubin_with_other_parameters_is_refused(build, tmp_path, cli, source, said):
    (tmp_path / "other.cubin").write_bytes(build(source))
    done = cli("replay", SAMPLE, tmp_path / "other.cubin")
    assert (done.returncode, said in done.stderr) == (2, True)


def test_another_bundle_brings_its_launch(sample):
    rewrite(sample, lambda document: document["launch"].update(grid=[5, 1, 1], shared_bytes=64))
    manifest, cubin = read_launch(SAMPLE)
    _, theirs = candidates(manifest, cubin, SAMPLE, [str(sample)]).values()
    assert (theirs.manifest.launch.grid, theirs.manifest.launch.shared_bytes) == ((5, 1, 1), 64)
