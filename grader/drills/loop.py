"""The lines that all the training loops of level 3 share."""

from grader.drills import parts
from grader.drills.draft import Draft

EACH_BATCH = "Take one optimizer step for each batch."


class Loop:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.criterion = draft.pick(("F.mse_loss", "F.smooth_l1_loss"))

    def add(self, template: str) -> None:
        template = template.replace("$task", "$criterion($head($h), target)")
        self.draft.add(template, criterion=self.criterion)

    def begin(self, numbered: bool = False) -> None:
        pair = "number, ($x, target) in enumerate(batches)" if numbered else "$x, target in batches"
        self.add(f"for {pair}:")
        self.draft.indent += 1

    def encode(self, source: str = "$x") -> None:
        """The layers before the head, with a harmless write and one that the contract needs."""
        draft = self.draft
        start = draft.pick(("$layer({})", "F.gelu($layer({}))", "torch.tanh($layer({}))"))
        self.add(f"$h = {start.format(source)}")
        if draft.chance(0.75):
            draft.add_one_of(parts.DECOYS if draft.chance(2 / 3) else parts.PLAIN)
        draft.add_one_of(parts.UPDATES)

    def backward(self, tags: str = "") -> None:
        self.add(f"optimizer.zero_grad()\n{tags}loss.backward()")

    def finish(self) -> None:
        """The usual end of a step. One tempting fix adds `retain_graph=True` to it."""
        self.backward("[-retained] ")
        self.add("[retained] loss.backward(retain_graph=True)\noptimizer.step()")
