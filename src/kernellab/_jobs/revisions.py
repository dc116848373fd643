"""Reads `IMPL@REV`, and finds the implementation's file in a snapshot of that revision."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from kernellab._files import git
from kernellab._files.git_snapshots import snapshot_folder
from kernellab._files.tracebacks import short_path
from kernellab._model.errors import Place, UsageError, suggest
from kernellab._model.snapshot import Revision, Snapshot

_FILE = re.compile(
    r"(?P<file>.+?\.(?:py|cu|mlir|spv|json|ya?ml))(?P<name>:[^@/]*)?", re.IGNORECASE | re.DOTALL
)
_SHORT_ID = 12


def split_file(reference: str) -> tuple[str, str] | None:
    """The file of `file.py:name`, `add.cu` and the like, and the rest with its colon."""
    found = _FILE.fullmatch(reference)
    return (found["file"], found["name"] or "") if found else None


def split_revision(text: str) -> tuple[str, str] | None:
    """IMPL and REV. Either may hold an @ of its own, as in `v@2/mine.py:fn@HEAD@{1}`."""
    if "@" not in text:
        return None
    whole = split_file(text)
    if os.path.exists(os.path.expanduser(whole[0] if whole else text)):
        return None
    splits = [(text[:at], text[at + 1 :]) for at in range(1, len(text)) if text[at] == "@"]
    if of_a_file := next((split for split in splits if split_file(split[0])), None):
        return of_a_file
    return splits[0] if splits and not whole and "/" not in splits[0][0] else None


def without_revision(given: object) -> object:
    split = split_revision(given) if isinstance(given, str) else None
    return split[0] if split else given


def revisions_in(problem: str | None, names: Iterable[str | None]) -> dict[str, Revision | str]:
    """A text stands for an error. It counts unless the problem has that very name, @ and all."""
    if problem and (split := split_revision(problem)):
        raise UsageError(
            f"A revision goes with an implementation, and {problem} is the problem. "
            f"Write {split[0]}, and after it IMPL@{split[1]}.",
            cause="arguments",
        )
    found: dict[str, Revision | str] = {}
    for name in dict.fromkeys(filter(None, names)):
        if not (split := split_revision(name)):
            continue
        if parts := split_file(split[0]):
            found[name] = _revision(*split, *parts)
            continue
        try:
            found[name] = _of_the_problem(problem, *split)
        except UsageError as error:
            found[name] = str(error)
    return found


def _of_the_problem(problem: str | None, impl: str, revision: str) -> Revision:
    if not problem or not (parts := split_file(problem)):
        raise UsageError(
            f"{impl} is in no file of yours, so it has no revision. "
            f"Name its file: file.py:name@{revision}."
        )
    found = _revision(impl, revision, *parts)
    return Revision(impl, found.snapshot, found.reference, is_problems_own=True)


def _revision(impl: str, revision: str, file: str, name: str) -> Revision:
    path = Path(file).expanduser().absolute()
    real = Path(os.path.realpath(path))
    root = git.work_tree_of(next(filter(os.path.isdir, real.parents)))
    if root is None:
        if not os.path.exists(real):
            why = f"There is no file {file}. The current folder is {Path.cwd()}."
            raise UsageError(why, cause="not-found", place=Place(file))
        raise UsageError(
            f"{file} is in no git repository, so it has no revision '{revision}'. "
            "Commit it, or name a copy of the earlier file.",
            cause="revision",
            place=Place(file),
        )
    if not (ids := git.commit_and_tree(root, revision)):
        why = _no_such_revision(root, impl, revision)
        raise UsageError(why, cause="revision", place=Place(file))
    commit, tree = ids
    # A link that git tracks leads where it did then. Any other is followed as it is today.
    ways = [path, Path(os.path.realpath(path.parent)) / path.name, real]
    inside = [w.relative_to(root) for w in ways if w.is_relative_to(root) and ".." not in w.parts]
    folder = snapshot_folder(root, tree, PurePosixPath(inside[-1]))
    for then in (Path(os.path.realpath(folder / way)) for way in inside):
        if then.is_relative_to(folder) and then.is_file():
            snapshot = Snapshot(str(root), str(folder), revision, commit[:_SHORT_ID])
            return Revision(impl, snapshot, f"{then}{name}")
    if earlier := git.earlier_path(root, commit, str(inside[-1])):
        earlier = short_path(str(root / earlier))
        remedy = f"It was {earlier} then. Name {earlier}{name}@{revision}."
    elif os.path.exists(real):
        remedy = "Commit it, or name a revision that has it."
    else:
        beside = sorted(each.name for each in (folder / inside[-1]).parent.glob(f"*{path.suffix}"))
        remedy = suggest(path.name, beside) if beside else f"The current folder is {Path.cwd()}."
    why = f"There is no file {file} at {revision}. {remedy}"
    raise UsageError(why, cause="not-found", place=Place(file, revision=revision))


def _no_such_revision(root: Path, impl: str, revision: str) -> str:
    if not revision or revision.startswith("-"):
        return f"'{revision}' is no revision. Write one such as {impl}@HEAD or {impl}@HEAD~1."
    start, _, name = revision.rpartition(":")
    if start and ":" not in impl and git.commit_and_tree(root, start):
        return f"The revision comes last. Write {impl}:{name}@{start}."
    if not git.commit_and_tree(root, "HEAD"):
        remedy = "It has no commit yet. Make one."
    elif git.is_shallow(root):
        remedy = "It is a shallow clone. Fetch that commit: git fetch --unshallow"
    elif re.search(r"[~^@:]", revision):
        remedy = "`git log --oneline` lists the commits."
    else:
        remedy = suggest(revision, git.names_of_revisions(root))
    return f"The repository {root} has no commit '{revision}'. {remedy}"
