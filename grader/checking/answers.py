"""Get an answer out of a file by running only the statements that it depends on.

So an experiment elsewhere in the file, however it ends, neither costs marks nor takes time.
"""

import __future__

import ast
import dis
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from types import CodeType, ModuleType
from typing import Any

from grader.checking import limits
from grader.checking.exercise import Function
from grader.checking.files import Cell
from grader.checking.observation import Observation
from grader.checking.observe import failure
from grader.tracing import places

# Cell magics whose body is Python that runs in the notebook's own namespace.
_PYTHON_MAGICS = ("%%explain", "%%time", "%%capture", "%%prun")
_DEFINITION = re.compile(r"^(?:[ \t]*(?:def|class)\s+(\w+)|(\w+)\s*=(?!=))", re.MULTILINE)
_TOP_LEVEL = re.compile(r"(def|class|import|from) |@")


@dataclass(frozen=True, eq=False)
class Statement:
    cell: Cell
    node: ast.stmt | SyntaxError
    """A cell that does not parse is one statement."""
    binds: frozenset[str]
    alters: frozenset[str] = frozenset()
    """Names whose objects it may change, as in `table[0] = 1` or `table.append(1)`."""

    @cached_property
    def code(self) -> CodeType:
        if isinstance(self.node, SyntaxError):
            raise self.node
        # Annotations are never evaluated, so a missing import of a type costs nothing.
        flags = __future__.annotations.compiler_flag
        return compile(
            ast.Module([self.node], []), self.cell.name, "exec", flags, dont_inherit=True
        )

    @cached_property
    def uses(self) -> set[str]:
        try:
            return set(_globals_read(self.code))
        except (SyntaxError, ValueError, RecursionError):
            return set()

    def is_attempt_at(self, name: str) -> bool:
        return (
            isinstance(self.node, ast.FunctionDef)
            or self.cell.grade_id == name
            or self.cell.name.endswith(".py")
        )

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


class Program:
    def __init__(self, cells: Iterable[Cell]) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.statements = [each for cell in cells if cell.is_code for each in _statements(cell)]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(n for each in self.statements for n in sorted(each.binds)))

    def definitions(self, name: str) -> list[Statement]:
        return [each for each in self.statements if name in each.binds]

    def without(self, unwanted: Sequence[Statement]) -> "Program":
        rest = Program([])
        rest.statements = [each for each in self.statements if each not in unwanted]
        return rest

    def needed_by(self, name: str) -> list[Statement]:
        """In order, the statements that give `name`, and all that it reads, their last values."""
        modules = {n for each in self.statements if each.is_import for n in each.binds}
        end = len(self.statements)
        chosen = {
            i for i, each in enumerate(self.statements) if "*" in each.binds or _sets_path(each)
        }
        pending, asked = [(name, end), *(("sys", i) for i in chosen)], set()
        while pending:
            if (question := pending.pop()) in asked:
                continue
            asked.add(question)
            wanted, before = question
            for i in self._sources(wanted, before, wanted in modules):
                chosen.add(i)
                statement = self.statements[i]
                # A function reads its globals when it is called; other code, where it stands.
                late = isinstance(statement.node, ast.FunctionDef | ast.ClassDef) or any(
                    isinstance(constant, CodeType) for constant in _constants(statement)
                )
                pending += [
                    (used, at) for used in statement.uses for at in ({i, end} if late else {i})
                ]
        return [self.statements[i] for i in sorted(chosen)]

    def _sources(self, name: str, before: int, is_module: bool) -> Iterator[int]:
        for i in reversed(range(before)):
            statement = self.statements[i]
            if name in statement.binds:
                yield i
                certain = ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign
                if isinstance(statement.node, certain):
                    return
            elif name in statement.alters and not is_module:
                yield i

    def load(self, name: str, seconds: float = limits.SECONDS) -> Function | Observation:
        """The answer; or, if it cannot be had, the error that is in the way."""
        answer = self._run(name, seconds)
        *earlier, last = self.definitions(name)
        if earlier and not callable(answer) and not last.is_attempt_at(name):
            # Scratch work: a later cell that does not parse, or one that reuses the name.
            return self.without([last]).load(name, seconds)
        if callable(answer) or isinstance(answer, Observation):
            return answer
        return Observation(
            error=f"`{name}` is not a function when the file is run. Define it with `def`."
        )

    def _run(self, name: str, seconds: float) -> Any:
        last = self.definitions(name)[-1]
        module = ModuleType("answer")
        sys.modules[module.__name__] = module  # dataclasses look their module up there
        if last.cell.name.endswith(".py"):
            module.__file__ = last.cell.name
        statements = self.needed_by(name)
        errors: list[tuple[Statement, Observation]] = []
        with limits.contained():
            # Imports go first, as cells may have been run in another order than they stand in.
            for statement in [*filter(_is_setup, statements), *statements]:
                try:
                    with limits.time_limit(seconds):
                        exec(statement.code, vars(module))
                except BaseException as error:
                    errors.append((statement, failure(error, seconds)))
                    if isinstance(error, limits.TimeLimit):
                        return errors[-1][1]
        for statement, seen in errors:
            lost = statement.binds and not statement.binds & set(vars(module))
            if statement is last or (lost and not statement.is_import):
                return seen
        return vars(module).get(name)


def _constants(statement: Statement) -> Sequence[object]:
    return statement.code.co_consts if statement.uses else ()


def _is_setup(statement: Statement) -> bool:
    return statement.is_import or _sets_path(statement)


def _sets_path(statement: Statement) -> bool:
    in_script = statement.cell.name.endswith(".py") and isinstance(statement.node, ast.Expr)
    return in_script and "sys" in statement.alters


def _statements(cell: Cell) -> Iterator[Statement]:
    places.register_source(cell.name, cell.source)
    first = cell.source.split(maxsplit=1)[:1]
    if first and first[0].startswith("%%") and first[0] not in _PYTHON_MAGICS:
        return
    indent = re.match(r"(?:\s*\n)?([ \t]*)", cell.source)[1]  # type: ignore[index]
    lines = [line.removeprefix(indent) for line in cell.source.split("\n")]
    whole = list(_parsed(cell, lines))
    if not whole or not isinstance(whole[0].node, SyntaxError):
        yield from whole
        return
    # One function's syntax error must not take the cell's other functions with it.
    starts = [
        at
        for at, line in enumerate(lines)
        if at and _TOP_LEVEL.match(line) and not lines[at - 1].startswith("@")
    ]
    for start, end in pairwise([0, *starts[:200], len(lines)]):
        yield from _parsed(cell, [""] * start + lines[start:end])


def _parsed(cell: Cell, lines: list[str]) -> Iterator[Statement]:
    try:
        found = [
            Statement(cell, node, frozenset(_bound(node)), frozenset(_altered(node)))
            for node in _parse(list(lines), cell.name).body
            if not (
                isinstance(node, ast.If)
                and cell.name.endswith(".py")
                and "__main__" in ast.unparse(node.test)
            )
        ]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = error if isinstance(error, SyntaxError) else SyntaxError(str(error))
        names = (match[1] or match[2] for match in _DEFINITION.finditer("\n".join(lines)))
        found = [Statement(cell, problem, frozenset(names))]
    yield from found


def _parse(lines: list[str], name: str) -> ast.Module:
    """Parse, taking IPython's `!` and `%` lines as comments. Every line keeps its number."""
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            line = lines[at] if 0 <= at < len(lines) else ""
            if not re.match(r"\s*([!%?]|[\w, ]+=\s*[!%]|[\w.]+\?\??\s*$|pip install )", line):
                raise
            while lines[at].endswith("\\") and at + 1 < len(lines):
                lines[at], at = "", at + 1
            lines[at] = line[: len(line) - len(line.lstrip())] + "pass"


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _altered(node: ast.AST) -> Iterator[str]:
    target: ast.AST | None = None
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        target = node.value.func if isinstance(node.value.func, ast.Attribute) else None
    elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        target = node
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name):
        yield target.id
    elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _altered(child)


def _globals_read(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
