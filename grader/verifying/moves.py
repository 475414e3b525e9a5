"""The edits that change the order of statements."""

from collections.abc import Callable, Iterator, Sequence

import libcst as cst
from libcst import matchers as m

from grader.tracing.places import Place
from grader.verifying.carriers import Carrier
from grader.verifying.patches import Edit, Fault, How
from grader.verifying.source import Source, Statement, walk

Sources = Callable[[str], Source | None]


def past_backward(fault: Fault, sources: Sources) -> Iterator[Edit]:
    write = next(iter(fault.writes), None)
    for source, writer, backward in _in_one_block(write, fault.backward, sources):
        body = source.siblings(writer)
        first, last = body.index(writer), body.index(backward)
        if first >= last or any(writer in each for each in _around(fault.saved, source)):
            continue
        # A step takes with it the zero_grad() that follows, and a backward the one that leads.
        own = _receiver(source, writer, "step")
        end = first + 1 + bool(own and _receiver(source, body[first + 1], "zero_grad") == own)
        start = last - (last - 1 >= end and bool(_receiver(source, body[last - 1], "zero_grad")))
        later = [*body[:first], *body[end : last + 1], *body[first:end], *body[last + 1 :]]
        earlier = [*body[:first], *body[start : last + 1], *body[first:start], *body[last + 1 :]]
        orders = [(How.WRITE_LATER, writer, later), (How.BACKWARD_EARLIER, backward, earlier)]
        steps = filter(None, (_receiver(source, each, "step") for each in body[last + 1 :]))
        if own and (other := next(steps, None)) and other != own:
            narrowed = _only_into(backward, f'{other}.param_groups[0]["params"]')
            order = [narrowed if each is backward else each for each in later]
            orders.append((How.STEP_LATER, writer, order))
        for how, moved, order in orders:
            yield Edit(
                how, fault, source.file, source.line(moved), source.with_block(writer, order)
            )


def forward_again(fault: Fault, sources: Sources) -> Iterator[Edit]:
    """After a step, repeat the assignments that were made with the old weights, and are used."""
    write = next(iter(fault.writes), None)
    for source, saver, writer in _in_one_block(fault.saved, write, sources):
        body = source.siblings(writer)
        first, last = body.index(saver), body.index(writer)
        stale: list[Statement] = []
        for statement in body[first:last]:
            names = set[str]().union(*map(_assigned, stale))
            if _assigned(statement) and (statement is saver or _read(statement) & names):
                stale.append(statement)
        needed, again = set[str]().union(*map(_read, body[last + 1 :])), list[Statement]()
        for statement in reversed(stale):
            if _assigned(statement) & needed:
                needed |= _read(statement)
                bare = {"leading_lines": (), "trailing_whitespace": cst.TrailingWhitespace()}
                again.insert(0, statement.with_changes(**bare))
        if again:
            text = source.with_block(writer, [*body[: last + 1], *again, *body[last + 1 :]])
            yield Edit(How.FORWARD_AGAIN, fault, source.file, source.line(writer), text)


def detach_carried(fault: Fault, carriers: Sequence[Carrier], sources: Sources) -> Iterator[Edit]:
    """After the step, cut what is carried to the next one. Then the graph need not be kept."""
    forms = {"": "{0}.detach()", "list": "[each.detach() for each in {0}]"}
    forms["tuple"] = "tuple(each.detach() for each in {0})"
    cuts = [cst.parse_statement(f"{c} = {forms[holder].format(c)}") for c, holder in carriers]
    write = next(iter(fault.writes), None)
    for source, backward, writer in _in_one_block(fault.backward, write, sources) if cuts else ():
        body = source.siblings(writer)
        after = max(body.index(writer), body.index(backward)) + 1
        kept = [*body[:after], *cuts, *body[after:]]
        freed = [_not_retaining(each) if each is backward else each for each in kept]
        for order in (freed, kept):
            text = source.with_block(writer, order)
            yield Edit(How.DETACH_CARRIED, fault, source.file, source.line(writer), text)


def _not_retaining(statement: Statement) -> Statement:
    retains = m.Arg(keyword=m.Name("retain_graph"))

    def drop(call: cst.CSTNode, _: object) -> cst.CSTNode:
        args = [a for a in cst.ensure_type(call, cst.Call).args if not m.matches(a, retains)]
        last = [each.with_changes(comma=cst.MaybeSentinel.DEFAULT) for each in args[-1:]]
        return call.with_changes(args=[*args[:-1], *last])

    return m.replace(statement, m.Call(args=[m.ZeroOrMore(), retains, m.ZeroOrMore()]), drop)  # type: ignore[return-value]


def _around(place: Place | None, source: Source) -> list[list[Statement]]:
    stack = place.stack[::-1] if place else ()
    return [source.statements(each.line) for each in stack if each.file == source.file]


def _in_one_block(
    first: Place | None, second: Place | None, sources: Sources
) -> Iterator[tuple[Source, Statement, Statement]]:
    """Two statements side by side, of which one leads to the first place and one to the second."""
    files = dict.fromkeys(each.file for each in first.stack[::-1]) if first else {}
    for source in filter(None, map(sources, files)):
        others = [each for found in _around(second, source) for each in found]
        for one in (each for found in _around(first, source) for each in found):
            for other in others:
                if other is not one and source.parent(other) is source.parent(one):
                    yield source, one, other


def _receiver(source: Source, statement: Statement, method: str) -> str:
    """The `optimizer` of `optimizer.step()`, if the statement is just such a call."""
    call = m.Call(m.Attribute(m.SaveMatchedNode(m.DoNotCare(), "of"), m.Name(method)))
    found = m.extract(statement, m.SimpleStatementLine([m.Expr(call)]))
    return source.code(found["of"]) if found else ""  # type: ignore[arg-type]


def _only_into(statement: Statement, inputs: str) -> Statement:
    extra = cst.ensure_type(cst.parse_expression(f"f(inputs={inputs})"), cst.Call).args

    def add(call: cst.CSTNode, _: object) -> cst.CSTNode:
        return call.with_changes(args=[*cst.ensure_type(call, cst.Call).args, *extra])

    return m.replace(statement, m.Call(m.Attribute(attr=m.Name("backward"))), add)  # type: ignore[return-value]


def _targets(statement: Statement) -> Sequence[cst.CSTNode]:
    parts = statement.body if isinstance(statement, cst.SimpleStatementLine) else ()
    return [each.target for part in parts if isinstance(part, cst.Assign) for each in part.targets]


def _assigned(statement: Statement) -> set[str]:
    plain = (each for each in _targets(statement) if isinstance(each, cst.Name | cst.Tuple))
    return {node.value for each in plain for node in walk(each) if isinstance(node, cst.Name)}


def _read(statement: Statement) -> set[str]:
    written = {node for each in _targets(statement) for node in walk(each)}
    return {n.value for n in walk(statement) if isinstance(n, cst.Name) and n not in written}
