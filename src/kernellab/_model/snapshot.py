"""Another version of the user's files, as a job names it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

LAST_RIGHT = "last-right"
"""The label of the version that `--watch` keeps."""


class Snapshot(Struct, frozen=True):
    """A copy of a folder as it once was.

    Attributes:
        root: The real path of that folder: the work tree.
        folder: The real path of the copy.
        label: What follows the @ in tables and messages.
        commit: What a command must say to get the same again. Empty if it is not from git.
    """

    root: str
    folder: str
    label: str
    commit: str = ""

    def renamed(self, rename: Callable[[str], str]) -> "Snapshot":
        return replace(self, root=rename(self.root), folder=rename(self.folder))


class Revision(Struct, frozen=True):
    """What `IMPL@REV` stands for.

    Attributes:
        impl: The text before the @.
        reference: The same, with the file's path in the snapshot. For one of the problem's own
            implementations, it names the problem.
    """

    impl: str
    snapshot: Snapshot
    reference: str
    is_problems_own: bool = False

    def renamed(self, rename: Callable[[str], str]) -> "Revision":
        snapshot = self.snapshot.renamed(rename)
        return replace(self, snapshot=snapshot, reference=rename(self.reference))
