"""Names for images that are safe as file names, and for kernels that hold across builds."""

import re

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[. ]+$')
_LONGEST_NAME = 200  # In bytes. File systems allow 255, and a count may be added.
_PLAIN = re.compile(rf"\w[\w.+-]{{0,{_LONGEST_NAME - 1}}}", re.ASCII)
# These hold a hash of the source file's path. The number before each is its length.
_HASHED = re.compile(r"([0-9]{1,4})(?=_GLOBAL__N_|_INTERNAL_)|__nv_static_([0-9]{1,4})_")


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


def stable_symbol(symbol: str) -> str:
    """The symbol without the hashes that change when its source is built in another folder."""
    stable, position = "", 0
    while found := _HASHED.search(symbol, position):
        digits = found[2] or _length_digits(found[1], symbol, found.end())
        start = found.start() if found[2] else found.end() - len(digits)
        stable += symbol[position:start] + "?"
        position = found.end() + int(digits)
    return stable + symbol[position:]


def _length_digits(digits: str, symbol: str, start: int) -> str:
    """Of the digits before a hashed name, its length; the rest end the name before it."""
    file_name = re.compile(r"\w*?_[0-9a-f]{8}_([0-9]{1,3})_").match(symbol, start)
    least = file_name.end() - start + int(file_name[1]) if file_name else 0
    lengths = (digits[-count:] for count in range(1, len(digits) + 1))
    return next((each for each in lengths if int(each) >= max(least, 10)), digits)
