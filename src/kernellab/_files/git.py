"""Reading a repository with git's plumbing. Nothing here writes to it, or refreshes its index."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernellab._model.errors import UsageError

# A hook has these set, for its own repository and folder.
_LOCATORS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")


class Entry(NamedTuple):
    """A file, a symbolic link or a submodule in a tree."""

    mode: str
    object_id: str

    @property
    def is_link(self) -> bool:
        return self.mode == "120000"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


def _command(folder: Path, *words: str) -> list[str]:
    return ["git", "--no-optional-locks", "-C", str(folder), *words]


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATORS}


def _call(folder: Path, *words: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        command = _command(folder, *words)
        return subprocess.run(command, input=given, capture_output=True, env=_variables())
    except FileNotFoundError:
        raise UsageError("A revision needs git. Install it.", cause="not-installed") from None


def _output(folder: Path, *words: str, given: bytes = b"") -> str:
    done = _call(folder, *words, given=given)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
        raise UsageError(f"git cannot read {folder}: {said}", cause="revision")
    return os.fsdecode(done.stdout)


def work_tree_of(folder: Path) -> Path | None:
    """None outside a repository."""
    if not any((above / ".git").exists() for above in (folder, *folder.parents)):
        return None
    return Path(_output(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()


def commit_and_tree(root: Path, revision: str) -> tuple[str, str] | None:
    """None unless the text names one commit. It is never read as an option."""
    if revision.startswith("-") or "\0" in revision:
        return None
    # In two steps, since `:/text` would take a suffix for a part of its text.
    found = _call(root, "rev-parse", "--verify", "--quiet", revision).stdout.decode().strip()
    if not _OBJECT_ID.fullmatch(found):
        return None
    done = _call(root, "rev-parse", f"{found}^{{commit}}", f"{found}^{{tree}}")
    ids = done.stdout.decode().split()
    return None if done.returncode else (ids[0], ids[1])


def names_of_revisions(root: Path) -> list[str]:
    listed = _output(root, "for-each-ref", "--sort=-creatordate", "--format=%(refname:short)")
    return ["HEAD", *listed.splitlines()]


def is_shallow(root: Path) -> bool:
    return _output(root, "rev-parse", "--is-shallow-repository").strip() == "true"


def entries_of(root: Path, tree: str) -> dict[str, Entry]:
    """By their paths from the root."""
    entries = {}
    for line in _output(root, "ls-tree", "-r", "-z", "--full-tree", tree).split("\0")[:-1]:
        about, _, path = line.partition("\t")
        mode, _, object_id = about.split()
        entries[path] = Entry(mode, object_id)
    return entries


def sizes_of(root: Path, object_ids: Sequence[str]) -> dict[str, int]:
    """What the repository lacks is left out."""
    given = "".join(f"{object_id}\n" for object_id in object_ids).encode()
    lines = _output(root, "cat-file", "--batch-check", "--buffer", given=given).splitlines()
    return {words[0]: int(words[2]) for words in map(str.split, lines) if len(words) == 3}


def contents_of(root: Path, object_ids: Sequence[str]) -> Iterator[bytes]:
    """As they are stored. No filter runs, so a file of Git LFS is its pointer."""
    with tempfile.TemporaryFile() as given:
        given.write("".join(f"{object_id}\n" for object_id in object_ids).encode())
        given.seek(0)
        with subprocess.Popen(
            _command(root, "cat-file", "--batch", "--buffer"),
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_variables(),
        ) as git:
            assert git.stdout
            for object_id in object_ids:
                header = git.stdout.readline().split()
                size = int(header[2]) if len(header) == 3 else 0
                if len(header) != 3 or len(content := git.stdout.read(size + 1)) <= size:
                    raise UsageError(
                        f"git cannot read the object {object_id} of {root}. Run `git fsck`.",
                        cause="revision",
                    )
                yield content[:-1]


def earlier_path(root: Path, commit: str, path: str) -> str | None:
    """Where a file was at that commit, if git knows that it has been renamed since."""
    words = ["diff-index", "--cached", "-M", "--diff-filter=R", "--name-status", "-z", commit]
    fields = os.fsdecode(_call(root, *words).stdout).split("\0")
    return dict(zip(fields[2::3], fields[1::3], strict=False)).get(path)


def changed_since(root: Path, commit: str) -> list[str]:
    """The tracked files whose content in the work tree is not that of the commit."""
    rows = _output(root, "diff-index", "--numstat", "-z", commit, "--").split("\0")[:-1]
    return [row.split("\t", 2)[2] for row in rows]  # --name-only would go by times alone.


def is_named_in_sources(root: Path, name: str) -> bool:
    """As a file is in the script that writes it. Prose and git's own files do not count."""
    others = (f":!*{end}" for end in (".gitignore", ".gitattributes", ".md", ".rst"))
    return not _call(root, "grep", "-qwF", "-e", name, "--", *others).returncode


def is_ignored(file: Path) -> bool:
    """Such as what a build makes. A tracked file never is."""
    return _says_yes(file, "check-ignore", "--quiet", "--", f"./{file.name}")


def is_tracked(file: Path) -> bool:
    return _says_yes(file, "ls-files", "--error-unmatch", "--", f":(literal){file.name}")


def _says_yes(file: Path, *words: str) -> bool:
    """The machine that `--on` names has no repository, and perhaps no git."""
    try:
        return not _call(file.parent, *words).returncode
    except UsageError:
        return False
