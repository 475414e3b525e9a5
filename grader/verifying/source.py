"""One Python file as a syntax tree that keeps its comments, spacing and line endings."""

from collections.abc import Iterator, Mapping, Sequence

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement
Block = cst.Module | cst.IndentedBlock


class Source:
    """Each method that edits returns the new text, and leaves this tree as it is."""

    def __init__(self, file: str, text: bytes) -> None:
        self.file, self.module = file, cst.parse_module(text)
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._spans = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def line(self, node: cst.CSTNode) -> int:
        return self._spans[node].start.line

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def statements(self, line: int) -> list[Statement]:
        """The statement on a line, and then those around it, up to its function."""
        found: list[Statement] = []
        for node in walk(self.module):
            span = self._spans.get(node) if isinstance(node, Statement) else None
            if span and isinstance(node, Statement) and span.start.line <= line <= span.end.line:
                if isinstance(node, cst.FunctionDef | cst.ClassDef):
                    found = []
                elif isinstance(self.parent(node), Block):  # An `elif` is not one by itself.
                    found.insert(0, node)
        return found

    def nodes(self, line: int) -> list[cst.CSTNode]:
        """The parts of the statement on a line, without the blocks that it may have."""
        found = self.statements(line)[:1]
        on_line = (
            n for n in walk(self.module) if isinstance(n, cst.Lambda | cst.SimpleStatementSuite)
        )
        roots: Sequence[cst.CSTNode] = found or [n for n in on_line if self.line(n) == line]
        return [node for root in roots for node in walk(root, skip=cst.IndentedBlock)]

    def siblings(self, statement: Statement) -> list[Statement]:
        block = self.parent(statement)
        return list(block.body) if isinstance(block, Block) else []  # type: ignore[arg-type]

    def is_read_later(self, name: str, node: cst.CSTNode) -> bool:
        """If not, giving a function's variable a new tensor would only throw the result away."""
        since, scope = self._spans[node].end.line + 1, self.parent(node)
        while scope is not None and not isinstance(scope, cst.FunctionDef):
            if isinstance(scope, cst.For | cst.While):
                since = self.line(scope.body)
            scope = self.parent(scope)
        own = set(walk(node))
        later = (n for n in walk(scope or node) if isinstance(n, cst.Name) and n not in own)
        return scope is None or any(n.value == name and self.line(n) >= since for n in later)

    def replacing(self, changes: Mapping[cst.CSTNode, cst.CSTNode]) -> bytes:
        class Replacer(cst.CSTTransformer):
            def on_leave(
                self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT
            ) -> cst.CSTNodeT:
                return changes.get(original_node, updated_node)  # type: ignore[return-value]

        return self.module.visit(Replacer()).bytes

    def with_block(self, of: Statement, body: Sequence[cst.BaseStatement]) -> bytes:
        """With other statements in the block that holds this one."""
        block = self._parents[of]
        return self.replacing({block: block.with_changes(body=body)})

    def with_before(self, statement: Statement, code: str) -> bytes:
        """The new line goes beneath the comments that lead up to the statement."""
        new = cst.parse_statement(code).with_changes(leading_lines=statement.leading_lines)
        body: list[cst.BaseStatement] = list(self.siblings(statement))
        at = body.index(statement)
        body[at : at + 1] = new, statement.with_changes(leading_lines=())
        return self.with_block(statement, body)


def walk(node: cst.CSTNode, skip: type | tuple[()] = ()) -> Iterator[cst.CSTNode]:
    yield node
    for child in node.children:
        if not isinstance(child, skip):
            yield from walk(child, skip)
