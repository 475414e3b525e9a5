"""Verify or fix a notebook cell in a fresh Python, on copies of the variables that it reads."""

import ast
import io
import marshal
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from grader.errors import UnusableInput, need
from grader.verifying.runner import Runner
from grader.verifying.runs import Plan

ResultT = TypeVar("ResultT")
_SERVE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve(sys.argv[1])"
)


def variables_of(code: str, scope: Mapping[str, Any]) -> bytes:
    """With a function, whose globals are those of all the notebook's functions after unpickling."""
    cloudpickle = need("cloudpickle")
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    wanted = {name: scope[name] for name in sorted(names) if name in scope}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc,name-defined]
        # Left to itself, cloudpickle forgets which cell each function came from.
        dispatch_table = ChainMap(
            {CodeType: lambda each: (marshal.loads, (marshal.dumps(each),))},
            cloudpickle.Pickler.dispatch_table,
        )

    try:
        Pickler(stream := io.BytesIO()).dump((eval("lambda: None", scope), wanted))  # type: ignore[arg-type]
        return stream.getvalue()
    except Exception as error:
        raise UnusableInput(
            f"This cell is run in another process, and one of its variables cannot be copied "
            f"there ({error}). Make that variable inside the cell."
        ) from None


def apart(work: Callable[[Plan, Runner], ResultT], plan: Plan) -> ResultT:
    """A kernel has threads, and perhaps a GPU, so it cannot be forked."""
    with tempfile.TemporaryDirectory(prefix="grader-") as folder:
        file = Path(folder, "work.pickle")
        file.write_bytes(pickle.dumps((work, plan)))
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        command = [sys.executable, "-c", _SERVE, file]
        with subprocess.Popen(command, stderr=subprocess.STDOUT, **pipes) as server:  # type: ignore[call-overload]
            try:
                printed = server.communicate(pickle.dumps(sys.path))[0].decode(errors="replace")
            finally:
                server.terminate()
        if server.returncode:
            raise RuntimeError(f"The process that runs the cell failed:\n{printed[-2000:]}")
        if isinstance(result := pickle.loads(file.read_bytes()), UnusableInput):
            raise result
        return result


def serve(file: str) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    work, plan = pickle.loads(Path(file).read_bytes())
    plan.program.quote({})
    try:
        result = work(plan, Runner())
    except UnusableInput as error:
        result = error
    Path(file).write_bytes(pickle.dumps(result))
