"""Put the outcome of a search for a patch into cards."""

import difflib
import textwrap
from collections.abc import Callable
from dataclasses import replace
from importlib.util import decode_source

from grader.drawing import cards
from grader.drawing.cards import Block, Card, Code, Folded, Text
from grader.explaining import locations
from grader.explaining.findings import explain
from grader.explaining.words import count
from grader.tracing import places
from grader.verifying import words
from grader.verifying.fix import MAX_RUNS, STEPS, Failure, Obstacle, Outcome, Trial
from grader.verifying.judgement import Answer
from grader.verifying.patches import Edit, How, Patch

Show = Callable[[Patch], str]
_SHOWN = 12
_NEAREST: dict[Failure | None, int] = {Failure.NOT_VERIFIED: 0, Failure.RAISES: 2}
_HOW = {
    How.OUT_OF_PLACE: "make a new tensor instead of writing to the old one",
    How.NOT_INPLACE: "turn `inplace` off",
    How.WRITE_LATER: "move the write after backward",
    How.BACKWARD_EARLIER: "call backward before the write",
    How.STEP_LATER: (
        "move the step after the second backward, and keep that backward away from its weights"
    ),
    How.COPY_FIRST: "copy the tensor, and write to the copy",
    How.COPY_ARGUMENT: "give the call that writes a copy",
    How.COPY_RESULT: "go on with a copy of the saved result",
    How.COPY_INPUT: "give the saving line a copy",
    How.COPY_ON_SAVE: "make this line save copies, which takes more memory",
    How.FORWARD_AGAIN: "run the forward pass again after the step",
    How.DETACH_CARRIED: "detach what is carried on to the next step",
}
_HOW_THEY_DIFFER = {
    How.FORWARD_AGAIN: (
        "{} keeps the loss that was computed before the step. This one computes it with the new "
        "weights, at the cost of another forward pass."
    ),
    How.DETACH_CARRIED: (
        "{} sends each gradient back into earlier steps. This one carries the values on, and stops "
        "the gradient at the start of its own step. That is the usual way to train on a stream."
    ),
}
_OBSTACLES = {
    Obstacle.NO_EDITS: (
        "Nothing was tried. The edits are for an overwritten tensor in one process, and this "
        "fault is of another kind."
    ),
    Obstacle.NO_REFERENCE: (
        "Nothing was tried. Even with every saved tensor copied, the program does not run to its "
        "end, so a patch could not be compared with it. {detail}"
    ),
    Obstacle.NOT_REPEATABLE: (
        "Nothing was tried. Two runs of the program give different results, though its random "
        "numbers were seeded, so a patch could not be compared with it."
    ),
}


def outcome_cards(outcome: Outcome, show: Show, with_diff: bool) -> list[Card]:
    """`with_diff` puts the proved patch on its card."""
    verdict = words.verdict_card(outcome.verdict)
    if outcome.has_nothing_to_fix:
        passes = count(len(outcome.verdict.run.passes), "backward pass", "backward passes")
        tone = "good" if outcome.verdict.answer is Answer.RIGHT else "note"
        return [Card(tone, f"Nothing to fix: no fault was found in {passes}."), verdict]
    if finding := outcome.verdict.finding:
        told = explain(finding)
        verdict = verdict if not outcome.proved else Card("bad", told.title, cards.lines_of(told))
    made = [verdict, _proved(outcome.proved, show, with_diff) if outcome.proved else _none(outcome)]
    return made + ([_other(outcome, outcome.other, show)] if outcome.other else [])


def _proved(trial: Trial, show: Show, with_diff: bool) -> Card:
    patch, run = trial.patch, trial.verdict.run
    blocks: list[Block] = [Text(f"{describe(patch, edit)}.") for edit in patch.edits]
    blocks += [Code(show(patch))] if with_diff else []
    judged = sum(each.judgement is not None for each in run.passes)
    first = "" if judged == len(run.passes) else f" in the first {judged}"
    passes = count(len(run.passes), "backward pass", "backward passes")
    proof = (
        f"In {passes}, the patched program has no finding, and the losses, gradients and output "
        f"that the original was meant to have. Its gradient is the slope of the loss{first}."
    )
    blocks.append(Text(proof, "Proof"))
    if any(e.fault.write_kind in STEPS and e.how.startswith("copy") for e in patch.edits):
        caution = (
            "This gradient belongs to the weights as they were before the step, and is applied to "
            "the new ones. If a graph is carried from step to step, it also keeps growing."
        )
        blocks.append(Text(caution, "Know this"))
    return Card("good", f"A patch of {count(len(patch.edits), 'edit')} was proved.", blocks)


def _other(outcome: Outcome, trial: Trial, show: Show) -> Card:
    edit = trial.patch.edits[-1]
    differ = _HOW_THEY_DIFFER[edit.how].format("The patch" if outcome.proved else "The original")
    sound = "It has no finding, and its gradient is the slope of its loss."
    blocks: list[Block] = [
        Text(f"{describe(trial.patch, edit)}."),
        Code(show(trial.patch)),
        Text(
            " ".join([differ, sound, *map(words.difference, trial.differences)]), "How they differ"
        ),
    ]
    lead = "Another honest fix" if outcome.proved else "An honest fix"
    return Card("note", f"{lead} learns something else. Choose the one that you mean.", blocks)


def _none(outcome: Outcome) -> Card:
    title = "No patch could be proved."
    if outcome.obstacle:
        return Card(
            "bad", title, [Text(_OBSTACLES[outcome.obstacle].format(detail=outcome.detail))]
        )
    if not outcome.failed:
        return Card("bad", title, [Text("No edit fits these lines, in a file of your own.")])
    # The ones that came nearest are the ones that the reader may want to finish by hand.
    ranked = sorted(outcome.failed, key=lambda each: _NEAREST.get(each.failure, 1))
    blocks: list[Block] = []
    for trial in ranked[:_SHOWN]:
        edit = trial.patch.edits[-1]
        blocks += [
            Text(f"{describe(trial.patch, edit)}. {why(trial)}"),
            Code(_changed(trial.patch)),
        ]
    blocks += [Text(f"And {len(ranked) - _SHOWN} more.")] if ranked[_SHOWN:] else []
    limit = (
        [Text(f"The search stopped at its limit of {MAX_RUNS} runs.")] if outcome.ran_out else []
    )
    tried = f"{title} {count(len(ranked), 'edit was', 'edits were')} tried."
    return Card("bad", tried, [*limit, Folded("What was tried, and why each failed", blocks)])


def describe(patch: Patch, edit: Edit) -> str:
    place = places.place_at(edit.file, patch.original_line(edit), "")
    return f"At {locations.label(place)}, {_HOW[edit.how]}"


def why(trial: Trial) -> str:
    if trial.failure is Failure.RAISES:
        return f"The program then fails: {trial.verdict.run.error.splitlines()[0][:160]}"
    if trial.failure is Failure.DIFFERS:
        return words.difference(trial.differences[0])
    if trial.failure is Failure.NOT_VERIFIED:
        card = words.verdict_card(trial.verdict)
        advice = [str(each) for each in card.blocks[-1:] if "--on-purpose" in str(each)]
        return " ".join(["The fault is gone, but `verify` does not agree.", card.title, *advice])
    if trial.failure is Failure.OTHER_FAULT:
        return "The fault is gone, but another one remains."
    return "The program then hangs." if trial.failure is Failure.HANGS else "The fault remains."


def _changed(patch: Patch) -> str:
    """The lines that the last edit wrote."""
    edit, earlier = patch.edits[-1], replace(patch, edits=patch.edits[:-1])
    texts = (earlier.sources.get(edit.file, patch.originals[edit.file]), edit.text)
    old, new = (decode_source(each).splitlines() for each in texts)
    lines = difflib.ndiff(old, new)
    return textwrap.dedent("\n".join(line[2:] for line in lines if line.startswith("+")))
