"""start.py's decisions. `.ci/run` is what runs it for real, from a bare checkout."""

import importlib.util
import shutil
from types import SimpleNamespace

import pytest

from tests.helpers import ROOT


@pytest.fixture
def start(tmp_path, monkeypatch):
    for name in ("start.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    spec = importlib.util.spec_from_file_location("start", tmp_path / "start.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.ran, module.status = [], 0

    def call(command, **_):
        module.ran.append(
            "venv" if "venv" in command else command[-1].rpartition("[")[2].rstrip("]")
        )
        module.PYTHON.parent.mkdir(parents=True, exist_ok=True)
        module.PYTHON.touch()
        return 0 if "venv" in command else module.status

    monkeypatch.setattr(
        module,
        "subprocess",
        SimpleNamespace(call=call, run=lambda *_, **__: SimpleNamespace(returncode=0)),
    )
    return module


def test_it_installs_once_and_again_only_for_more_or_for_new_versions(start, tmp_path):
    for extra in ("lab", "lab", "dev", "classroom", "lab"):
        start.set_up(extra)
    assert start.ran == ["venv", "lab", "dev"]
    (tmp_path / "constraints.txt").write_text("torch==3", encoding="utf-8")
    start.set_up("lab")
    assert start.ran[3:] == ["lab"]


def test_a_failed_install_is_tried_again(start, capsys):
    start.status = 1
    with pytest.raises(SystemExit):
        start.set_up("lab")
    assert "run this again" in capsys.readouterr().err
    start.status = 0
    start.set_up("lab")
    assert start.ran == ["venv", "lab", "lab"]
