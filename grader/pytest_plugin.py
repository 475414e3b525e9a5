"""`pytest --explain` traces each test, and fails those with a finding.

pytest loads this module in every run, so it imports nothing heavy until the flag is given.
"""

from collections.abc import Generator
from typing import Any

import pytest

_TRACE = pytest.StashKey[Any]()
Hook = Generator[None, Any, None]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("autograd-clinic").addoption(
        "--explain",
        action="store_true",
        help="Trace each test, and fail it if a tensor that backward needs is overwritten.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("explain"):
        config.pluginmanager.register(_Explain())


class _Explain:
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Hook:
        from grader.tracing.session import Session

        with item.stash.setdefault(_TRACE, Session()):  # A fixture may run the forward pass.
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Hook:
        with item.stash[_TRACE]:
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Hook:
        from grader.drawing.report import report
        from grader.tracing import session

        result = (yield).get_result()
        if _TRACE not in item.stash or (call.when == "setup" and result.passed):
            return
        trace = item.stash[_TRACE]
        del item.stash[_TRACE]
        session.record_of(trace).escaped(call.excinfo.value if call.excinfo else None)
        if session.findings_of(trace) and not result.skipped:
            text = "\n\n".join(map(str, report(trace)))
            if not hasattr(result.longrepr, "addsection"):
                result.outcome, result.longrepr = "failed", _failure(item)
            result.longrepr.addsection("Autograd Clinic", text)


def _failure(item: pytest.Item) -> object:
    """A failure of one line, because in CI pytest repeats the whole message in its summary."""
    try:
        pytest.fail("A tensor that backward needs was overwritten.", pytrace=False)
    except pytest.fail.Exception:
        return item.repr_failure(pytest.ExceptionInfo.from_current())
