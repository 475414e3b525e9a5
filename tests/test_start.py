"""start.py's decisions, against a pip that answers as told. `.ci/run` runs it for real."""

import importlib.util
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.helpers import ROOT


@pytest.fixture
def start(tmp_path, monkeypatch):
    for name in ("start.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    monkeypatch.delenv("CLINIC_VENV", raising=False)
    spec = importlib.util.spec_from_file_location("start", tmp_path / "start.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.ran, module.refuse = [], lambda command: ""
    packages = module.VENV / "packages"

    def run(*parts):
        module.ran.append(command := " ".join(map(str, parts)))
        if "--version" in command and not module.PYTHON.exists():
            raise FileNotFoundError
        if said := module.refuse(command):
            raise module.Failed(said)
        for folder in (module.PYTHON.parent, packages):
            folder.mkdir(parents=True, exist_ok=True)
        module.PYTHON.touch()
        if "torch==" in command:
            (packages / "torch-2.dist-info").mkdir(exist_ok=True)
            (packages / "torch-2.dist-info" / "INSTALLER").touch()
        return ""

    module.warm_up = lambda: None
    module.run, module.site_packages, module.own_torch = run, lambda: packages, lambda: None
    module.sys = SimpleNamespace(**vars(module.sys) | {"platform": "linux"})
    module.shutil = SimpleNamespace(which=lambda _: None, rmtree=shutil.rmtree)
    module.say = (said := []).append
    module.said = said
    return module


def torches(start):
    return [each for each in start.ran if "torch==" in each]


def test_it_installs_once_and_again_only_for_more(start):
    for extra in ("lab", "lab", "dev", "classroom", "site"):
        start.set_up(extra, "")
    lists = [each for each in start.ran if "jupyterlab" in each]
    assert [("nbgrader" in each, "furo" in each) for each in lists] == [
        (False, False),
        (True, True),
    ]
    assert len(torches(start)) == 1


def test_the_cpu_build_unless_there_is_a_gpu_or_the_user_asks(start):
    start.set_up("lab", "")
    start.set_up("lab", "--gpu")
    start.set_up("lab", "--gpu")
    start.shutil.which = lambda _: "nvidia-smi"
    start.install_torch("")
    start.install_torch("--cpu")
    assert ["whl/cpu" in each for each in torches(start)] == [True, False, False, True]


def test_a_pytorch_that_is_installed_is_used(start):
    start.own_torch = lambda: SimpleNamespace(version="2.8.0", locate_file=lambda _: "/elsewhere")
    start.set_up("lab", "")
    assert not torches(start)
    assert (start.site_packages() / "borrowed-torch.pth").read_bytes() == b"/elsewhere"


def offering(*versions):
    def refuse(command):
        if "torch==" in command and command.rpartition("==")[2] not in versions:
            return f"(from versions: {', '.join(versions) or 'none'})\nNo matching distribution"
        return ""

    return refuse


@pytest.mark.parametrize(
    ("versions", "chosen"),
    [(("2.2.2", "2.9.1", "2.11.0"), "2.11.0"), (("2.15.0", "2.16.0"), "2.15.0")],
)
def test_another_release_is_chosen_where_the_tested_one_has_no_wheel(start, versions, chosen):
    start.refuse = offering(*versions)
    start.set_up("lab", "")
    assert torches(start)[-1].endswith(f"torch=={chosen}")


@pytest.mark.parametrize(
    ("refuse", "words"),
    [
        (offering("2.2.2"), "The newest that it has is 2.2.2"),
        (lambda c: "jupyterlab" in c and "OSError: [Errno 28] No space left", "The disk is full"),
        (
            lambda c: "install" in c and "NewConnectionError\nNo matching distribution",
            "the network",
        ),
        (lambda c: "venv --clear" in c and "ensurepip is not available", "python3-venv"),
    ],
)
def test_a_failure_names_its_cause_and_the_next_run_carries_on(start, refuse, words):
    start.refuse = refuse
    assert start.main([]) == 2
    assert words in start.said[-1] and ("network" in start.said[-1]) == ("network" in words)
    start.refuse = lambda command: ""
    start.set_up("lab", "")
    assert any(start.VENV.glob("ready-lab-*"))


def test_a_deep_clone_on_windows_keeps_its_environment_elsewhere(start, monkeypatch):
    monkeypatch.setenv("LOCALAPPDATA", "/local")
    assert start.venv_folder(Path("/short"), True) == Path("/short/.venv")
    assert start.venv_folder(Path("/" + "deep" * 20), True).parent == Path("/local/clinic")
