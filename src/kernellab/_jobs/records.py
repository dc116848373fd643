"""Jobs and the events that they give rise to. All are plain data."""

from collections.abc import Callable
from typing import Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from kernellab._model.binary import Binary, Target
from kernellab._model.cases import Case
from kernellab._model.device import DeviceInfo
from kernellab._model.errors import ErrorCause, Place, UsageError
from kernellab._model.options import Command, Options
from kernellab._model.replay import Replay
from kernellab._model.run import Property, Run
from kernellab._model.snapshot import Revision, Snapshot
from kernellab._model.trace import StepTrace

Stage = Literal["waiting", "checked", "judged", "done", "screened"]
"""A "judged" run has its verdict and time, and waits for its properties. One is "screened" if it
came before the timed cases, and did not fail."""

_AS_IN_JOURNALS = {"stage": "state", "states": "entrants", "ref": "subject"}


class ProblemRef(Struct, frozen=True):
    """The problem and the implementations, as the user named them.

    None stands for a Python object, which is at the same place in `pickled`. `loader` is the
    `module:function` that loads a problem of its format. `revisions` has each name of the form
    IMPL@REV: see `revisions_in`. `last_right` is the version to run beside this one.
    """

    problem: str | None
    impls: list[str | None]
    baseline: str | None = None
    pickled: bytes | None = None
    replay: Replay | None = None
    loader: str | None = None
    revisions: dict[str, Revision | str] = field(default_factory=dict)
    last_right: Snapshot | None = None

    def renamed(self, rename: Callable[[str], str]) -> "ProblemRef":
        """Every name that may be a path is passed through `rename`."""
        problem, baseline, *impls = (
            name and rename(name) for name in (self.problem, self.baseline, *self.impls)
        )
        if replay := self.replay:
            others, expected = ([*map(rename, names)] for names in (replay.others, replay.expected))
            replay = replace(replay, folder=rename(replay.folder), others=others, expected=expected)
        revisions = {
            rename(name): found.renamed(rename) if isinstance(found, Revision) else found
            for name, found in self.revisions.items()
        }
        last_right = self.last_right and self.last_right.renamed(rename)
        named = replace(self, problem=problem, impls=impls, baseline=baseline, replay=replay)
        return replace(named, revisions=revisions, last_right=last_right)


class RunState(Struct, frozen=True, rename=_AS_IN_JOURNALS):
    """
    Attributes:
        impl: Its place among the loaded implementations.
        run: All that is known of it so far.
        baseline: Its rank as a baseline. The first that is right serves.
        in_reserve: It runs only if no baseline ranked before it can.
        winner_key: Where its configuration is kept if it wins a tuning.
        tuned_key: Where its configuration was looked up.
        tried: The extras that are not to be tried again. See `Step`.
        has_unseen: It may launch more than `binaries`, which only a GPU would show.
        literals: For an export, the source of each value that `run.config` holds only as text.
            It is empty if the value has none.
        tables: As of `BoundImpl`, for a later worker than the one that checked it.
    """

    impl: int
    run: Run
    stage: Stage = "waiting"
    baseline: int | None = None
    in_reserve: bool = False
    winner_key: str | None = None
    binaries: list[Binary] = field(default_factory=list)
    has_unseen: bool = False
    tuned_key: str | None = None
    tried: list[str] = field(default_factory=list)
    literals: dict[str, str] = field(default_factory=dict)
    tables: frozenset[int] = frozenset()

    def without(self, extra: str, crash: str | None = None) -> "RunState":
        """A `crash` fails a property."""
        names = [name for name in get_args(Property) if crash and name == extra]
        run = self.run._finding(names[0], "fails", crash) if names else self.run
        return replace(self, run=run, tried=[*self.tried, extra])


class PlanJob(Struct, frozen=True, tag=True):
    """Loads the problem, and says which jobs the command needs.

    With `only`, a case and places of implementations, it makes that one job for its own GPU.
    """

    action: Command
    ref: ProblemRef
    options: Options
    only: tuple[Case, list[int]] | None = None


class CaseJob(Struct, frozen=True, tag=True, rename=_AS_IN_JOURNALS):
    """All the implementations of one case. With a `target`, it runs on a fake GPU.

    "call" only calls them once, to fill compilers' caches or for a tool to watch. "screen" is the
    check of a tuning, which a later "tune" goes on from. "trace" takes the binaries that a real
    call launches. One that `is_part` has only some of a tuning's configurations.
    """

    action: Command | Literal["call", "screen", "trace"]
    ref: ProblemRef
    options: Options
    case: Case
    states: list[RunState]
    target: Target | None = None
    is_part: bool = False


class StepJob(Struct, frozen=True, tag=True):
    """Swaps the `ref`'s implementations in for the `targets`. With none, it traces the step."""

    ref: ProblemRef
    options: Options
    targets: list[str] = field(default_factory=list)
    action: Literal["step"] = "step"


Job = PlanJob | CaseJob | StepJob


class Planned(Struct, frozen=True, tag=True):
    """Its jobs come without their `ref`, which may be large.

    `modules` are the user's files that loading the problem imported.
    """

    jobs: list[CaseJob]
    info: DeviceInfo
    free_bytes: int
    environment: dict[str, str]
    modules: list[str] = field(default_factory=list)


class Update(Struct, frozen=True, tag=True):
    index: int
    state: RunState


class FollowUp(Struct, frozen=True, tag=True):
    """One more job turned out to be needed."""

    job: CaseJob


class Found(Struct, frozen=True, tag=True):
    """What a StepJob has found since its last event."""

    environment: dict[str, str]
    runs: list[Run] = field(default_factory=list)
    trace: StepTrace | None = None


class Ended(Struct, frozen=True, tag=True):
    """The last event of a job.

    "tainted" and "timer lost" ask for a fresh worker to go on; "bad" is a UsageError; "not
    portable" says that the pickled objects did not load.
    """

    how: Literal["done", "tainted", "timer lost", "bad", "not portable"]
    message: str = ""
    cause: ErrorCause = "other"
    place: Place | None = None

    def as_error(self) -> UsageError:
        return UsageError(self.message, cause=self.cause, place=self.place)


class Finished(Struct, frozen=True, tag=True, rename=_AS_IN_JOURNALS):
    """What became of a CaseJob, through however many workers."""

    states: list[RunState]
    follow_ups: list[CaseJob]


Event = Planned | Update | FollowUp | Found | Ended
Emit = Callable[[Event], None]
NO_REF = ProblemRef(None, [])
