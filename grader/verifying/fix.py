"""Search for the smallest patch that can be proved.

A patch is proved if the patched program runs, the tracer finds nothing, `verify` agrees, and the
program computes and prints what the original would, had no write reached what backward reads.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cache
from importlib.util import decode_source
from typing import TYPE_CHECKING

from grader.errors import need
from grader.tracing.facts import WriteKind
from grader.tracing.findings import Finding, Kind
from grader.tracing.places import Place
from grader.verifying import differences, verify
from grader.verifying.carriers import Carrier
from grader.verifying.differences import Difference
from grader.verifying.judgement import Answer, Way
from grader.verifying.patches import Edit, Fault, Patch
from grader.verifying.runner import Runner
from grader.verifying.runs import Ending, Plan, Run
from grader.verifying.verify import Verdict

if TYPE_CHECKING:
    from grader.verifying.source import Source

MAX_RUNS = 100
_MOST_CARRIERS = 8
STEPS = (WriteKind.OPTIMIZER, WriteKind.FUSED_OPTIMIZER)


class Failure(StrEnum):
    STILL_FAULTY = auto()
    RAISES = auto()
    HANGS = auto()
    DIFFERS = auto()
    NOT_VERIFIED = auto()
    OTHER_FAULT = auto()
    """It mends its own fault, and no edit was found for the next one."""


class Obstacle(StrEnum):
    """Why there was no search."""

    NO_EDITS = auto()
    NO_REFERENCE = auto()
    NOT_REPEATABLE = auto()


@dataclass(frozen=True)
class Trial:
    patch: Patch
    verdict: Verdict
    failure: Failure | None = None
    differences: Sequence[Difference] = ()


@dataclass
class Outcome:
    verdict: Verdict
    """On the program as it is."""
    proved: Trial | None = None
    other: Trial | None = None
    """An honest fix that learns something else."""
    failed: list[Trial] = field(default_factory=list)
    obstacle: Obstacle | None = None
    detail: str = ""
    ran_out: bool = False

    @property
    def has_nothing_to_fix(self) -> bool:
        return self.verdict.answer is not Answer.WRONG and not self.verdict.run.findings


def fix(plan: Plan, runner: Runner) -> Outcome:
    run = verify.usable(runner.run(plan, plan.program.name), plan, runner)
    outcome = Outcome(verify.verdict_on(run))
    if outcome.has_nothing_to_fix:
        return outcome
    if not _faults(outcome.verdict) or run.ending is Ending.ELSEWHERE:
        return replace(outcome, obstacle=Obstacle.NO_EDITS)
    need("libcst")
    # A write that has been moved shows what it does only in a later pass.
    passes = max(plan.passes, len(run.passes) if run.findings else 0)
    plan = replace(plan, passes=passes, look_until=max(plan.look_until, passes + 2))
    plan, meant = verify.meant_run(plan, run, runner)
    if meant.ending not in (Ending.FINISHED, Ending.STOPPED):
        return replace(outcome, obstacle=Obstacle.NO_REFERENCE, detail=meant.error)
    again = runner.run(plan, "the same once more")
    noisy = differences.noisy_lines(meant, again)
    if differences.first(meant, again, noisy):
        return replace(outcome, obstacle=Obstacle.NOT_REPEATABLE)
    plan = replace(plan, is_mended=False, copies_saves=False)
    _Search(plan, runner, meant, noisy, outcome).run()
    return outcome


def _faults(verdict: Verdict) -> list[Fault]:
    found = [f for f, _ in verdict.run.findings if f.kind in (Kind.STALE, Kind.SILENT)]
    culprit = verdict.judgement and verdict.judgement.culprit
    if not found and culprit and culprit.way is Way.UNRECORDED_WRITE and culprit.place:
        return [Fault([culprit.place])] if verdict.answer is Answer.WRONG else []
    return list(map(_fault, found))


def _fault(finding: Finding) -> Fault:
    fault, tensor = Fault(finding.writes, finding.saved, finding.noticed), finding.tensor
    if tensor is None:
        return fault
    return fault._replace(
        write_kind=tensor.write.kind if tensor.write else None,
        name=tensor.variable.name if tensor.variable else "",
        is_result=tensor.role == "result",
    )


class _Search:
    def __init__(
        self, plan: Plan, runner: Runner, meant: Run, noisy: set[int], outcome: Outcome
    ) -> None:
        self._plan, self._runner, self._meant, self._noisy = plan, runner, meant, noisy
        self._outcome = outcome
        self._originals: dict[str, bytes] = {}
        self._tried: set[object] = set()

    def run(self) -> None:
        outcome = self._outcome
        outcome.proved = self._mend(Patch(self._originals), outcome.verdict)
        edits = outcome.proved.patch.edits if outcome.proved else ()
        steps = [n for n, edit in enumerate(edits) if edit.fault.write_kind in STEPS]
        fault = edits[steps[0]].fault if steps else _faults(outcome.verdict)[0]
        if fault.write_kind in STEPS:
            earlier = Patch(self._originals, edits[: min(steps, default=0)])
            outcome.other = self._detached(earlier, fault) or self._forward_again(earlier, fault)

    def _mend(self, patch: Patch, verdict: Verdict) -> Trial | None:
        """Take the first edit that mends the first fault, and go on to the next fault."""
        from grader.verifying import edits

        fault = _faults(verdict)[0]
        files = dict.fromkeys(
            [*(p.file for w in fault.writes for p in w.stack[::-1]), *verdict.run.files]
        )
        for edit in self._new(patch, edits.candidates(fault, self._parser(patch), files)):
            trial = self._try(patch.then(edit))
            if trial.failure is None:
                return trial
            goes_on = trial.failure is Failure.OTHER_FAULT and _faults(trial.verdict)
            if goes_on and (proved := self._mend(trial.patch, trial.verdict)):
                return proved
            self._outcome.failed.append(trial)
        return None

    def _detached(self, patch: Patch, fault: Fault) -> Trial | None:
        """With every carrier detached, and then without each one that is not needed."""
        from grader.verifying import moves

        def attempt(carriers: Sequence[Carrier]) -> Trial | None:
            edits = moves.detach_carried(fault, carriers, self._parser(patch))
            return self._learning_otherwise(patch, edits)

        found = (each for one in self._meant.passes for each in one.carriers)
        kept = list(dict.fromkeys(found))[:_MOST_CARRIERS]
        best = attempt(kept)
        for carrier in kept[:] if best else ():
            if shorter := attempt(fewer := [each for each in kept if each != carrier]):
                best, kept = shorter, fewer
        return best

    def _forward_again(self, patch: Patch, fault: Fault) -> Trial | None:
        from grader.verifying import moves

        return self._learning_otherwise(patch, moves.forward_again(fault, self._parser(patch)))

    def _learning_otherwise(self, patch: Patch, edits: Iterator[Edit]) -> Trial | None:
        """The first edit that leaves a right gradient, though not that of the original."""
        for edit in edits:
            trial = self._try(patch.then(edit))
            is_sound = trial.verdict.answer is Answer.RIGHT and trial.failure is Failure.DIFFERS
            if is_sound and (
                found := list(differences.in_learning(self._meant, trial.verdict.run))
            ):
                return replace(trial, differences=found)
        return None

    def _parser(self, patch: Patch) -> "Callable[[str], Source | None]":
        from libcst import ParserSyntaxError

        from grader.verifying.source import Source

        @cache
        def parse(file: str) -> Source | None:
            if file not in self._originals and (text := self._plan.program.read(file)) is not None:
                self._originals[file] = text
            try:
                return Source(file, {**self._originals, **patch.sources}[file])
            except (KeyError, ParserSyntaxError):
                return None

        return parse

    def _new(self, patch: Patch, edits: Iterator[Edit]) -> Iterator[Edit]:
        for edit in edits:
            if self._runner.runs >= MAX_RUNS:
                self._outcome.ran_out = True
                return
            if (key := frozenset(patch.then(edit).sources.items())) not in self._tried:
                self._tried.add(key)
                yield edit

    def _try(self, patch: Patch) -> Trial:
        edit = patch.edits[-1]
        purpose = f"trying an edit to line {patch.original_line(edit)}"
        run = self._runner.run(replace(self._plan, sources=patch.sources), purpose)
        verdict = verify.verdict_on(run)
        before = {**self._originals, **Patch({}, patch.edits[:-1]).sources}[edit.file]
        if run.ending is Ending.HUNG:
            return Trial(patch, verdict, Failure.HANGS)
        if run.ending is Ending.FAILED and not any(f.kind is Kind.STALE for f, _ in run.findings):
            return Trial(patch, verdict, Failure.RAISES)
        if any(_is_same(edit, each, before) for each in _faults(verdict)):
            return Trial(patch, verdict, Failure.STILL_FAULTY)
        if found := differences.first(self._meant, run, self._noisy):
            return Trial(patch, verdict, Failure.DIFFERS, [found])
        if run.findings:
            return Trial(patch, verdict, Failure.OTHER_FAULT)
        return Trial(
            patch, verdict, None if verdict.answer is Answer.RIGHT else Failure.NOT_VERIFIED
        )


def _is_same(edit: Edit, now: Fault, before: bytes) -> bool:
    """Lines move, so they are known by their text. One that the edit rewrote stands for any."""
    old = {line.strip() for line in decode_source(before).splitlines()}

    def matches(was: Place | None, place: Place | None) -> bool:
        if was is None or place is None:
            return was is place
        is_rewritten = place.file == edit.file and place.source.removesuffix("…)") not in old
        same_call = (was.file, was.op, was.module) == (place.file, place.op, place.module)
        return same_call and (was.source == place.source or is_rewritten)

    fault = edit.fault
    writes = any(matches(was, place) for was in fault.writes for place in now.writes)
    return matches(fault.saved, now.saved) and (writes or not (fault.writes or now.writes))
