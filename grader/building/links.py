"""The repository setting, and the install line and Colab links that are built from it."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from grader.checking.course import Course
from grader.errors import UnusableInput

_COLAB = "https://colab.research.google.com"
_GITHUB = r"[A-Za-z0-9][\w-]*/[\w.-]+"


@dataclass(frozen=True)
class Repository:
    name: str
    """OWNER/NAME on GitHub, or any git URL."""
    ref: str = ""

    @property
    def on_github(self) -> bool:
        return "://" not in self.name

    @property
    def requirement(self) -> str:
        url = f"https://github.com/{self.name}" if self.on_github else self.name
        return f"git+{url}" + (f"@{self.ref}" if self.ref else "")

    def colab(self, path: str) -> str:
        return f"{_COLAB}/github/{self.name}/blob/{self.ref or 'main'}/{quote(path)}"

    def badge(self, path: str) -> str:
        return f"[![Open in Colab]({_COLAB}/assets/colab-badge.svg)]({self.colab(path)})"


def repository(name: str, ref: str = "") -> Repository:
    if address := re.fullmatch(
        rf"(?:https://github\.com/|git@github\.com:)({_GITHUB}?)(?:\.git)?/?", name
    ):
        name = address[1]
    if not re.fullmatch(rf"{_GITHUB}|(?:https?|ssh|file)://[\w.~:@%+/-]+", name, re.ASCII):
        raise UnusableInput(
            f"{name!r} is not a repository. Write it as OWNER/NAME, or as a git URL."
        )
    if not re.fullmatch(r"(\w[\w./-]*)?", ref, re.ASCII):
        raise UnusableInput(f"{ref!r} is not a branch, tag or commit. Give one such as v1.0.")
    return Repository(name, ref)


def configured(course: Course) -> Repository | None:
    settings = course.settings
    return repository(settings["repo"], settings.get("ref", "")) if settings.get("repo") else None


def configure(course: Course, chosen: Repository | None) -> None:
    """Write the setting, and leave the rest of the file as it is."""
    text = course.settings_file.read_text(encoding="utf-8")
    text = re.sub(r"^(repo|ref) *=.*\n?", "", text, flags=re.MULTILINE).rstrip("\n") + "\n"
    if chosen:
        text += f'repo = "{chosen.name}"\n' + (f'ref = "{chosen.ref}"\n' if chosen.ref else "")
    course.settings_file.write_bytes(text.encode())
