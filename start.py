"""Set Autograd Clinic up in a virtual environment, and start it.

python start.py           open the lessons in JupyterLab
python start.py test      run the tests
python start.py ARGS...   run `grader ARGS...`

Put --gpu or --cpu first to choose the build of PyTorch. Otherwise it uses the one that you have, or
installs the CPU build unless it finds an NVIDIA GPU.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"
OLDEST_TORCH = (2, 6)
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
LONGEST_VENV = 70
"""PyTorch's deepest file adds about 185 characters, and Windows allows 260 in all."""
NEEDS = {"test": "dev", "site": "site", "course": "classroom", "formgrader": "classroom"}
NO_WHEEL = "No matching distribution|ResolutionImpossible|Failed (building|to build)"
OFFLINE = (
    "NewConnectionError|ProxyError|ConnectTimeout|ReadTimeout|Connection(Reset|Error)|resolve host"
)
CAUSES = {
    "No space left|Errno 28|not enough space|quota exceeded": (
        "The disk is full. Free about 3 GB, here and in the temporary folder."
    ),
    "Long Path|WinError 206": "A path is too long for Windows. Set CLINIC_VENV to a short folder.",
    "CERTIFICATE_VERIFY|SSLError": (
        "A certificate was refused, as happens behind some proxies. Set PIP_CERT to your "
        "organisation's certificate file."
    ),
    "Permission denied|Access is denied|Read-only file": (
        "A file could not be written. Close JupyterLab, or set CLINIC_VENV to a folder of your own."
    ),
    OFFLINE: "The package index could not be reached. Check the network, and any proxy.",
    NO_WHEEL: "A package has no build for this Python on this computer. Try Python 3.11 to 3.13.",
    "ensurepip": "This Python cannot make environments. On Debian or Ubuntu, install python3-venv.",
}


class Failed(Exception):
    """It holds what the failed command printed."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def venv_folder(root: Path, is_windows: bool) -> Path:
    if chosen := os.environ.get("CLINIC_VENV"):
        return Path(chosen).resolve()
    if is_windows and len(str(root / ".venv")) > LONGEST_VENV:
        home = Path(os.environ.get("LOCALAPPDATA") or Path.home())
        return home / "clinic" / hashlib.sha256(os.fsencode(root)).hexdigest()[:8]
    return root / ".venv"


VENV = venv_folder(ROOT, os.name == "nt")
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    said = done.stdout.decode(errors="replace")
    if done.returncode:
        raise Failed(said)
    return said


def pip(*args: str | Path) -> None:
    # Compiling every file takes longer than installing it, and few are ever imported.
    run(PYTHON, "-m", "pip", "install", "--no-compile", "--prefer-binary", *args)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version.partition("+")[0])[:3]))


def own_torch() -> metadata.Distribution | None:
    """One that is installed for this Python, if it is new enough and can be imported."""
    try:
        found = metadata.distribution("torch")
        if release(found.version) >= OLDEST_TORCH:
            run(sys.executable, "-c", "import torch")
            return found
    except (metadata.PackageNotFoundError, Failed):
        pass
    return None


def install_torch(build: str) -> None:
    """Only its own files. What it depends on comes later, as the other packages may want it too."""
    wants_gpu = build == "--gpu" or (not build and bool(shutil.which("nvidia-smi")))
    if build == "--gpu" and sys.platform != "linux":
        raise SystemExit("Install the GPU build as pytorch.org says, and run this without --gpu.")
    # Only on Linux is the default build the one for GPUs, at several gigabytes.
    cpu = ["--index-url", CPU_INDEX, "--retries", "0", "--timeout", "10"]
    sources = [cpu, []] if sys.platform == "linux" and not wants_gpu else [[]]
    tested = re.findall(r"^torch==(\S+)", CONSTRAINTS.read_text(encoding="utf-8"), re.MULTILINE)[0]
    for source in sources:
        wanted = tested
        for _ in range(2):
            try:
                return pip("--no-deps", "--only-binary", ":all:", *source, f"torch=={wanted}")
            except Failed as error:
                failure = error
            listed = "".join(re.findall(r"from versions: ([^)]*)", str(failure))[-1:])
            offered = sorted(re.findall(r"\d+\.\d+\.\d+(?=[+,]|$)", listed), key=release)
            if not (usable := [each for each in offered if release(each) >= OLDEST_TORCH]):
                break
            older = [each for each in usable if release(each) <= release(tested)]
            wanted = older[-1] if older else usable[0]
            say(f"PyTorch {tested} has no build for this computer, so {wanted} is installed.")
        if source:
            say("The CPU build of PyTorch could not be had, so the default build is tried.")
    if re.search(NO_WHEEL, str(failure)) and cause(str(failure)) == CAUSES[NO_WHEEL]:
        newest = f"The newest that it has is {offered[-1]}." if offered else ""
        raise SystemExit(
            f"pip has no PyTorch 2.6 or newer for Python {platform.python_version()} on "
            f"{platform.system()} {platform.machine()}. {newest} Use a 64-bit Python 3.11 to 3.13. "
            "On an Intel Mac, use `conda env create -f environment.yml`, or open the lessons "
            "in Colab."
        )
    raise failure


def requirements(extra: str) -> list[str]:
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    found, pending = list(project["dependencies"]), [extra]
    while pending:
        for each in project["optional-dependencies"][pending.pop()]:
            own = re.fullmatch(r"autograd-clinic\[(.*)\]", each)
            pending += own[1].split(",") if own else []
            found += [] if own else [each]
    return sorted({each for each in found if not each.startswith("torch")})


def installer() -> list[str | Path]:
    """The command for uv, with pip's index. It takes seconds where pip takes a minute."""
    try:
        settings = run(PYTHON, "-m", "pip", "config", "list")
        if "no-index" in settings:
            return []
        pip("uv")
    except Failed:
        return []
    indexes = re.findall(r"^(\S+)\.index-url='(.*)'", settings, re.MULTILINE)
    chosen = sorted(indexes, key=lambda each: each[0] != ":env:")[:1]
    index = [f"--index-url={url}" for _, url in chosen]
    return [PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, "--native-tls", *index]


def install(quick: list[str | Path], *wanted: str | Path) -> None:
    if quick:
        with suppress(Failed):
            run(*quick, *wanted)
            return
    pip(*wanted)


def install_tested(quick: list[str | Path], *wanted: str) -> None:
    try:
        install(quick, "--constraint", CONSTRAINTS.name, *wanted)
    except Failed as error:
        if cause(str(error)) != CAUSES[NO_WHEEL]:
            raise
        say("The tested versions do not all suit this computer, so others are chosen.")
        install(quick, *wanted)


def site_packages() -> Path:
    return next(VENV.glob("Lib/site-packages" if os.name == "nt" else "lib/python*/site-packages"))


def make_venv() -> None:
    try:
        run(PYTHON, "-m", "pip", "--version")
    except (Failed, OSError):
        if (
            VENV.exists()
            and any(VENV.iterdir())
            and not (VENV / "pyvenv.cfg").exists()
            and "CLINIC_VENV" in os.environ
        ):
            raise SystemExit(
                f"{VENV} holds other files. Set CLINIC_VENV to a new folder."
            ) from None
        say(f"Making a virtual environment in {VENV} ...")
        run(sys.executable, "-m", "venv", "--clear", VENV)
    for record in site_packages().glob("*.dist-info"):
        if not (record / "INSTALLER").exists():  # An interrupted pip has left half a package.
            shutil.rmtree(record)


def set_up(extra: str, build: str) -> None:
    recipe = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", CONSTRAINTS))
    digest = hashlib.sha256(recipe + os.fsencode(ROOT)).hexdigest()[:16]
    # Written last, so that an interrupted set-up is resumed and not taken for done.
    stamp, chosen = VENV / f"ready-{extra}-{digest}", VENV / f"build{build}"
    enough = [stamp, VENV / f"ready-dev-{digest}"]
    is_ready = any(each.exists() for each in enough) and (not build or chosen.exists())
    if PYTHON.exists() and is_ready:
        return
    make_venv()
    borrowed, has_torch = (
        site_packages() / "borrowed-torch.pth",
        any(site_packages().glob("torch-*.dist-info")),
    )
    if build and not chosen.exists():
        for old in (*VENV.glob("build--*"), *VENV.glob("ready-*"), borrowed):
            old.unlink(missing_ok=True)
        if has_torch:
            run(PYTHON, "-m", "pip", "uninstall", "--yes", "torch")
        has_torch = False
    elif not has_torch and (found := own_torch()):
        say(f"Using the PyTorch {found.version} that you have.")
        borrowed.write_bytes(os.fsencode(str(found.locate_file(""))))
        has_torch = True
    say("Installing JupyterLab, PyTorch and the course. This is done only once ...")

    with ThreadPoolExecutor() as pool:
        beside = pool.submit(lambda: None if has_torch else install_torch(build))
        quick = installer()
        install_tested(quick, *requirements(extra))
        install(quick, "--no-deps", "--editable", ".")
        beside.result()
    if not borrowed.exists():
        install(quick, "torch")  # It is there, so this adds what it depends on.
    for done in (chosen, stamp):
        done.touch()
    warm_up()


def warm_up() -> None:
    """Compile what the first lesson imports, while JupyterLab starts."""
    nowhere = subprocess.DEVNULL
    subprocess.Popen(
        [PYTHON, "-c", "import grader._api"], stdin=nowhere, stdout=nowhere, stderr=nowhere
    )


def cause(said: str) -> str:
    found = (text for pattern, text in CAUSES.items() if re.search(pattern, said))
    return next(found, "The reason is above.")


def main(args: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        say(f"This needs Python 3.11 or newer, and you ran it with {sys.version.split()[0]}.")
        return 2
    build = args.pop(0) if args[:1] in (["--gpu"], ["--cpu"]) else ""
    args = args or ["lab", str(ROOT / "work")]
    # Nothing is compiled at installation, so Python has to keep what it compiles later.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        set_up(NEEDS.get(args[0], "lab"), build)
    except (Failed, OSError) as error:
        say("\n".join(str(error).splitlines()[-12:]))
        say(f"\nThe set-up failed. {cause(str(error))} Then run this again, and it will carry on.")
        return 2
    except SystemExit as refusal:
        say(str(refusal))
        return 2
    command = [str(PYTHON), "-m", "grader", *args]
    if args[0] == "test":
        os.chdir(ROOT)
        side_by_side = ["-n", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]
        command = [str(PYTHON), "-m", "pytest", *side_by_side, "-m", "not extended", *args[1:]]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for the command to answer.
    return subprocess.call(command)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        say("Interrupted. Run this again to carry on.")
        sys.exit(130)
