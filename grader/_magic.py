"""The `%%explain` cell magic."""

import ast
import sys
import traceback
import zlib
from typing import Any

from IPython.core.error import UsageError

from grader import _display, _report
from grader.drawing.cards import Card, Code
from grader.tracing import places
from grader.tracing.session import Session


def explain(line: str, cell: str) -> Any:
    """Run the cell traced. Show PyTorch's error, the lines behind it and the graph, and go on.

    With --no-advice, leave out how to fix it.
    """
    if line.split() not in ([], ["--no-advice"]):
        raise UsageError(
            "Put your code on the lines below %%explain. Its only option is --no-advice."
        )
    shell = _display.notebook_shell()
    numbers = (
        places.cell_number(frame.f_code.co_filename)
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    number = next((each for each in numbers if each is not None), shell.execution_count)
    name = f"<ipython-input-{number}-{zlib.crc32(cell.encode(errors='replace')):012x}>"
    # The magic's own line is line 1, as in the editor. IPython drops leading blank lines.
    blank = len(cell) - len(cell.lstrip("\n"))
    places.register_source(name, "%%explain\n" + cell)
    body = ast.parse("\n" * (1 + blank) + shell.transform_cell(cell), name)
    last = body.body.pop() if body.body and isinstance(body.body[-1], ast.Expr) else None
    trace, result = Session(), None
    try:
        with trace:
            exec(compile(body, name, "exec"), shell.user_ns)
            if isinstance(last, ast.Expr):
                result = eval(compile(ast.Expression(last.value), name, "eval"), shell.user_ns)
    except Exception as error:
        if not any(each.error and each.error in str(error) for each in trace.findings):
            for card in _report.cards(trace) if trace.findings else []:
                _display.show(card)
            raise
        _display.show(Card("", "PyTorch says", [Code(f"{type(error).__name__}: {error}")]))
    for card in _report.cards(trace, advice=not line.strip()):
        _display.show(card)
    return None if cell.rstrip().endswith(";") else result
