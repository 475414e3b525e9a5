"""Bytes to text, for the files that people save with their own editors and spreadsheets."""

from grader.errors import UnusableInput, need


def decode(content: bytes, name: object) -> str:
    encodings = ["utf_8", "utf_16", "cp1252"]
    # Code and tables can look like noise to its measure of mess, so that is turned off.
    found = need("charset_normalizer").from_bytes(content, cp_isolation=encodings, threshold=1e9)
    if (best := found.best()) is None:
        raise UnusableInput(f"{name} is not text. Save it again as UTF-8.")
    return str(best).removeprefix("\ufeff")
