"""Replace an attribute for a while."""

from contextlib import ExitStack
from typing import Any

_ABSENT = object()


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)

    def put_back() -> None:
        if vars(owner).get(name) is not value:  # The program has set its own since.
            return
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)

    undo.callback(put_back)
