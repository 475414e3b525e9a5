"""Put a function mode on this thread's stack, or take it off, for a while."""

from torch.overrides import TorchFunctionMode

from grader.tracing import internals


class recording:
    def __init__(self, mode: TorchFunctionMode, on: bool = True) -> None:
        self._mode, self._on = mode, on

    def __enter__(self) -> None:
        self._was_on = internals.has_mode(self._mode)
        if self._was_on != self._on:
            (internals.push_mode if self._on else internals.remove_mode)(self._mode)

    def __exit__(self, *_: object) -> None:
        if internals.has_mode(self._mode) != self._was_on:
            (internals.push_mode if self._was_on else internals.remove_mode)(self._mode)
