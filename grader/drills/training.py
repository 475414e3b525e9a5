"""Level 3: a training loop, in which the save and the write are a step or an optimizer apart."""

from collections.abc import Callable
from typing import NamedTuple

from grader.drills import parts
from grader.drills.draft import Draft
from grader.drills.forward import Written
from grader.drills.kinds import Kind
from grader.drills.parts import Parameter

_BATCHES = Parameter(
    "list[tuple[Tensor, Tensor]]",
    "[(torch.randn({shape}), torch.randn({shape})) for _ in range(3)]",
)
_EACH_BATCH = "Take one optimizer step for each batch."
_TRUE_GRADIENT = "Each step must follow the true gradient of the loss that was computed."


class _Update(NamedTuple):
    """Something that the forward pass reads, and that the loop changes once for each batch."""

    use: str
    """Lines that end by setting `loss`."""
    target: str
    method: str
    """The in-place call on the target."""
    promise: str
    each: str = ""
    """A `for` line, if there are several targets."""


_BUFFERS = (
    _Update(
        "similarity = $h @ $queue.T\nloss = $task + 0.1 * similarity.logsumexp(dim=-1).mean()",
        *("$queue", "[number % len($queue)].copy_($h.detach().mean(dim=$rest))"),
        "After a batch has been scored against `$queue`, its mean joins the caller's `$queue`.",
    ),
    _Update(
        "scaled = $h / $running_scale\nloss = $criterion($head(scaled), target)",
        *("$running_scale", ".lerp_($h.detach().abs().mean(dim=$rest) + 0.5, 0.5)"),
        "A batch is divided by the old `$running_scale`, and then updates it for the caller.",
    ),
    _Update(
        "nearest = ($h @ $prototypes.T).softmax(dim=-1)\n"
        "loss = $criterion($head($h + nearest @ $prototypes), target)",
        *("$prototypes", ".lerp_($h.detach().mean(dim=$rest), 0.3)"),
        "A batch is matched with the old `$prototypes`, and then moves the caller's `$prototypes`.",
    ),
    _Update(
        "errors = ($head($h) - target) ** 2\nloss = (errors * $importance).mean()",
        *("$importance", ".lerp_(errors.detach().mean(dim=$rest), 0.3)"),
        "A batch is weighted by the old `$importance`, and then updates it for the caller.",
    ),
)
_WEIGHTS = (
    _Update(
        *("loss = $task", "$head.weight", ".clamp_(-0.3, 0.3)"),
        "The weights of `$head` are clipped after the forward pass, and before the step.",
    ),
    _Update(
        *("loss = $task", "$head.weight", ".mul_(0.8)"),
        "The weights of `$head` decay after the forward pass, and before the step.",
    ),
    _Update(
        *("loss = $task", "$head.weight", ".div_($head.weight.detach().norm())"),
        "The weights of `$head` are normalised after the forward pass, and before the step.",
    ),
    _Update(
        "loss = $task + 0.5 * $teacher($h).square().mean()",
        *("slow", ".lerp_(fast.detach(), 0.3)"),
        "After it has scored a batch, and before the step, `$teacher` moves towards `$head`.",
        "for slow, fast in zip($teacher.parameters(), $head.parameters()):",
    ),
)


class _Loop:
    """The lines that all the loops share."""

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


def _updated_too_soon(loop: _Loop, update: _Update, is_silent: bool) -> str:
    draft = loop.draft
    loop.begin(numbered="number" in update.method)
    loop.encode()
    loop.add(update.use)

    def write(tags: str, hidden: bool) -> None:
        # A buffer needs no `no_grad`, as what is written to it has been detached.
        needs_guard = not hidden and update in _WEIGHTS
        heads = filter(None, ["with torch.no_grad():" if needs_guard else "", update.each])
        lines = [*heads, f"{update.target}{'.data' if hidden else ''}{update.method}"]
        loop.add("\n".join(f"{'    ' * depth}[{tags}] {line}" for depth, line in enumerate(lines)))

    write("starter retained", is_silent)
    if not is_silent:
        write("hidden", True)
    loop.backward("[-retained -dropped] ")
    loop.add("[dropped] loss.backward()\n[retained] loss.backward(retain_graph=True)")
    write("fixed", False)
    loop.add("optimizer.step()")
    draft.contract[:0] = [_EACH_BATCH, draft.fill(update.promise), _TRUE_GRADIENT]
    return "Move the update to just after `loss.backward()`, when its old values are not needed."


def _buffer(loop: _Loop) -> str:
    return _updated_too_soon(loop, loop.draft.pick(_BUFFERS), is_silent=False)


def _weight(loop: _Loop) -> str:
    return _updated_too_soon(loop, loop.draft.pick(_WEIGHTS), is_silent=False)


def _hidden_update(loop: _Loop) -> str:
    return _updated_too_soon(loop, loop.draft.pick(_BUFFERS + _WEIGHTS), is_silent=True)


def _staging(loop: _Loop, is_silent: bool = False) -> str:
    loop.add("staging = torch.empty_like(batches[0][0])\nlosses = []")
    loop.begin()
    loop.add(
        f"[-fixed -hidden] staging{'.data' if is_silent else ''}.copy_($x)\n"
        "[fixed] staging = $x\n[hidden] staging.data[:] = $x"
    )
    loop.encode("staging")
    loop.add("losses.append($task)")
    loop.draft.indent -= 1
    loop.add("loss = torch.stack(losses).mean()")
    loop.backward("[-retained] ")
    loop.add("[retained] loss.backward(retain_graph=True)\noptimizer.step()")
    loop.draft.contract[:0] = ["Take one optimizer step, on the mean loss of all the batches."]
    return "Give each batch its own tensor. The first layer has saved `staging` for every batch."


def _hidden_staging(loop: _Loop) -> str:
    return _staging(loop, is_silent=True)


def _unrolled(loop: _Loop) -> str:
    draft = loop.draft
    in_place, out_of_place = draft.pick(
        (
            ("$t += $new", "$t = $t + $new"),
            ("$t.copy_($new)", "$t = $new"),
            ("$t[:] = $new", "$t = $new"),
            ("$t.lerp_($new, 0.5)", "$t = $t.lerp($new, 0.5)"),
        )
    )
    loop.begin()
    loop.encode()
    state = draft.pick(("memory", "belief", "estimate"))
    loop.add(f"{state} = torch.zeros_like($h)\nfor _ in range({draft.pick('234')}):")
    new = draft.fill(f"torch.tanh($h + $layer({state}))")
    draft.indent += 1
    draft.add(
        f"[starter retained] {in_place}\n[fixed] {out_of_place}\n"
        f"[detached] {out_of_place.replace('$new', '$new.detach()')}",
        t=state,
        new=new,
    )
    draft.indent -= 1
    loop.add(f"loss = $criterion($head({state}), target)")
    loop.backward("[-retained] ")
    loop.add("[retained] loss.backward(retain_graph=True)\noptimizer.step()")
    draft.contract[:0] = [_EACH_BATCH, f"The gradient flows through every turn of `{state}`."]
    return f"Make a new `{state}` at each turn, as a layer has saved the old one."


def _two_steps(loop: _Loop) -> str:
    draft = loop.draft
    name, second = draft.pick(
        (
            ("size_loss", "$head($h).square().mean()"),
            ("rebuild_loss", "F.mse_loss($head($h), $x)"),
            ("spread_loss", "-$head($h).std()"),
        )
    )
    loop.begin()
    draft.add_one_of(each for each in parts.UPDATES if "$h" not in each.text)
    encoded = draft.fill(
        draft.pick(("F.gelu($layer($x))", "$x + $layer($x)", "$layer($x).tanh_()"))
    )
    loop.add(
        f"""
        $h = {encoded}
        loss = $task
        [-fixed] {name} = {second}
        optimizer.zero_grad()
        [starter] loss.backward(retain_graph=True)
        [fixed] loss.backward()
        [one_step] (loss + {name}).backward()
        optimizer.step()
        [fixed] $h = {encoded}
        [fixed] {name} = {second}
        [-one_step] optimizer.zero_grad()
        [-one_step] {name}.backward()
        [-one_step] optimizer.step()
        """
    )
    draft.contract[:0] = [
        f"Take two optimizer steps for each batch: one on `loss`, and then one on `{name}`.",
        "Each loss is computed with the weights as they are just before its own step.",
    ]
    return f"Run the forward pass again after the first step, and compute `{name}` from that."


def _two_optimizers(loop: _Loop) -> str:
    draft = loop.draft
    other = draft.pick(("critic", "probe", "judge"))
    draft.declare(other, parts.PARAMETERS["layer"])
    draft.declare(
        f"{other}_optimizer",
        Parameter("Optimizer", f"torch.optim.SGD({other}.parameters(), lr=0.3)"),
    )
    loop.begin()
    loop.encode()
    term = draft.pick((f"{other}($h).mean()", f"{other}($h).square().mean()"))
    loop.add(
        f"""
        [starter retained] loss = $task + {term}
        [detached] loss = $task + {term}.detach()
        {other}_loss = $criterion({other}($h.detach()), $x)
        {other}_optimizer.zero_grad()
        [-retained] {other}_loss.backward()
        [retained] {other}_loss.backward(retain_graph=True)
        {other}_optimizer.step()
        [fixed] loss = $task + {term}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        """
    )
    draft.contract[:0] = [
        f"For each batch, `{other}` first takes a step on its own loss.",
        f"The other layers then take a step on `loss`, as scored by the updated `{other}`.",
    ]
    return f"Compute `loss` after `{other}_optimizer.step()`, so that it saves the new weights."


def _step_first(loop: _Loop) -> str:
    loop.begin()
    loop.encode()
    loop.add(
        """
        loss = $task
        [-fixed] optimizer.step()
        optimizer.zero_grad()
        [-retained] loss.backward()
        [retained] loss.backward(retain_graph=True)
        [fixed] optimizer.step()
        """
    )
    loop.draft.contract[:0] = ["Take one optimizer step for each batch, on that batch's own loss."]
    return "Call `optimizer.step()` after `loss.backward()`, and not before it."


def _carrying(loop: _Loop, name: str, start: str, lines: str, promise: str) -> str:
    loop.add(f"{name} = {start}")
    loop.begin()
    loop.encode()
    loop.add(lines)
    loop.add(
        """
        optimizer.zero_grad()
        [starter] loss.backward(retain_graph=True)
        [-starter] loss.backward()
        optimizer.step()
        """
    )
    loop.add(f"[fixed] {name} = {name}.detach()\n[reset] {name} = {start}")
    loop.draft.contract[:0] = [_EACH_BATCH, promise]
    return (
        f"End each step with `{name} = {name}.detach()`, which keeps its values and drops its "
        "graph. Then `retain_graph=True` is not needed."
    )


def _carried_state(loop: _Loop) -> str:
    name = loop.draft.pick(("state", "memory"))
    new = loop.draft.pick(
        ("torch.tanh($h + $layer({}))", "0.5 * {} + $layer($h)", "{}.lerp($layer($h), 0.5)")
    )
    return _carrying(
        loop,
        *(name, "torch.zeros_like(batches[0][0])"),
        f"{name} = {new.format(name)}\nloss = $criterion($head({name}), target)",
        f"The values of `{name}` carry on to the next batch, but its gradient does not.",
    )


def _carried_prediction(loop: _Loop) -> str:
    return _carrying(
        loop,
        *("previous", "torch.zeros_like(batches[0][1])"),
        "prediction = $head($h)\njitter = (prediction - previous).square().mean()\n"
        "loss = $criterion(prediction, target) + 0.5 * jitter\nprevious = prediction",
        "`jitter` treats the last batch's prediction as a constant.",
    )


def _carried_baseline(loop: _Loop) -> str:
    return _carrying(
        loop,
        *("baseline", "batches[0][0].new_ones(())"),
        "error = $task\nloss = error / baseline\nbaseline = 0.5 * baseline + 0.5 * error",
        "`baseline` is a running mean of earlier errors, which the loss treats as a constant.",
    )


_LOOPS: dict[Kind, tuple[Callable[[_Loop], str], ...]] = {
    Kind.OPTIMIZER: (_weight, _two_steps, _two_optimizers, _step_first),
    Kind.CARRIED: (_carried_state, _carried_state, _carried_prediction, _carried_baseline),
    Kind.STATE: (_buffer, _buffer, _unrolled, _staging),
    Kind.SILENT: (_hidden_update, _hidden_update, _hidden_update, _hidden_staging),
}


def write(draft: Draft, kind: Kind) -> Written:
    draft.declare("batches", _BATCHES)
    remedy = draft.pick(_LOOPS[kind])(_Loop(draft))
    owned = [name.removesuffix("_optimizer") for name in draft.parameters if "_optimizer" in name]
    layers = [
        name
        for name, parameter in draft.parameters.items()
        if parameter.type.startswith("nn.") and name not in (*owned, "teacher")
    ]
    weights = f"nn.ModuleList([{', '.join(layers)}]).parameters()"
    draft.declare("optimizer", Parameter("Optimizer", f"torch.optim.SGD({weights}, lr=0.1)"))
    verb = draft.pick(("train_on", "fit_to", "learn_from", "tune_on"))
    return Written(verb, f"Train on batches of {draft.setting.things}.", "None", remedy)
