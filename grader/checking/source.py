"""Quote the course's own functions, for notebooks and for `grader.solution`."""

import ast
import inspect
import json
import textwrap
from collections.abc import Mapping

from grader.checking import quiz
from grader.checking.course import Course, read_text
from grader.checking.exercise import Function, Quiz


def starter(course: Course, name: str) -> str:
    exercise = course.exercise(name)
    if isinstance(exercise, Quiz):
        return _quiz(exercise, dict.fromkeys((each.__name__ for each in exercise.questions), "?"))
    return _with_helpers(read_text(course.file("exercises", name)), name)


def solution(course: Course, name: str) -> str:
    exercise = course.exercise(name)
    if isinstance(exercise, Quiz):
        return _quiz(exercise, quiz.truths(exercise))
    course.reference(name)
    return _with_helpers(read_text(course.file("solutions", name)), name)


def body(function: Function) -> str:
    """A function's statements, without its signature and docstring."""
    text = textwrap.dedent(inspect.getsource(function))
    definition = ast.parse(text).body[0]
    assert isinstance(definition, ast.FunctionDef)
    statements = definition.body[ast.get_docstring(definition) is not None :]
    lines = text.splitlines()[statements[0].lineno - 1 :]
    return textwrap.dedent("\n".join(lines))


def _quiz(exercise: Quiz, answers: Mapping[str, str]) -> str:
    choices = " or ".join(f'"{choice}"' for choice in exercise.choices)
    rows = "".join(f'        "{name}": {json.dumps(answer)},\n' for name, answer in answers.items())
    head = f'def {exercise.name}() -> dict[str, str]:\n    """Each answer is {choices}."""'
    return f"{head}\n    return {{\n{rows}    }}"


def definitions(text: str) -> dict[str, str]:
    """The source of each top-level function and class, decorators included."""
    lines = text.split("\n")
    return {
        node.name: "\n".join(
            lines[min(n.lineno for n in (node, *node.decorator_list)) - 1 : node.end_lineno]
        )
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }


def _with_helpers(text: str, name: str) -> str:
    """The function `name`, after the functions and classes of its file that it uses."""
    defined = definitions(text)
    needed, pending = set(), [name]
    while pending:
        if (current := pending.pop()) in defined and current not in needed:
            needed.add(current)
            nodes = ast.walk(ast.parse(defined[current]))
            pending += [n.id for n in nodes if isinstance(n, ast.Name)]
    return "\n\n\n".join(quoted for each, quoted in defined.items() if each in needed)
