"""Names for images that are safe as file names."""

import re

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[. ]+$')
_LONGEST_NAME = 200  # In bytes. File systems allow 255, and a count may be added.
_PLAIN = re.compile(rf"\w[\w.+-]{{0,{_LONGEST_NAME - 1}}}", re.ASCII)


def base_name(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def safe_name(name: str) -> str:
    """A name that cannot lead out of a folder."""
    if _PLAIN.fullmatch(name):
        return name
    safe = _UNSAFE.sub("_", name) or "_"
    return safe.encode()[-_LONGEST_NAME:].decode(errors="ignore")


def with_tag(name: str, tag: str) -> str:
    """`k.elf` becomes `k.TAG.elf`."""
    stem, _, extension = name.rpartition(".")
    return f"{stem}.{tag}.{extension}" if stem else f"{name}.{tag}"


class UniqueNames:
    """Hands out safe names that differ even where letter case does not count."""

    def __init__(self) -> None:
        self._claims: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted = safe_name(wanted)
        while name.casefold() in self._claims:
            self._claims[wanted.casefold()] += 1
            name = safe_name(with_tag(wanted, str(self._claims[wanted.casefold()])))
        self._claims[name.casefold()] = 1
        return name


def last_number(name: str) -> int | None:
    numbers = re.findall(r"[0-9]+", name)
    return int(numbers[-1][-18:]) if numbers else None
