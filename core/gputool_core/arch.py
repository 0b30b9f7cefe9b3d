"""Names of compilation targets, and which GPU can run the code built for each."""

import re
from dataclasses import dataclass

from gputool_core.errors import RuleError

__all__ = ["Arch"]

_NAME = re.compile(r"(?:sm_?|compute_?)?([1-9][0-9]?)\.?([0-9])([af]?)", re.IGNORECASE)
_RENAMED = {101: 110}  # CUDA 13 renumbered Thor.
# NVIDIA promises no binary compatibility to or from its embedded chips, and nvlink gives none.
_EMBEDDED = frozenset({32, 53, 62, 72, 87, 88, 110})
_SPECIFICITY = ("", "f", "a")


@dataclass(frozen=True, slots=True)
class Arch:
    """A target such as sm_90a. The suffix `a` ties code to one chip, and `f` to its family."""

    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> "Arch":
        """Read `sm_90`, `sm90`, `90`, `9.0`, `compute_90` or `sm_90a`, in any letter case."""
        found = _NAME.fullmatch(name.strip())
        if not found:
            raise RuleError("arch-name", f"{name!r} is not an architecture such as sm_90")
        return cls(int(found[1] + found[2]), found[3].lower()).renumbered

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def minor(self) -> int:
        return self.number % 10

    @property
    def renumbered(self) -> "Arch":
        """Today's name for the target. A binary keeps the number that it was built under."""
        return Arch(_RENAMED[self.number], self.suffix) if self.number in _RENAMED else self

    @property
    def preference(self) -> tuple[int, int]:
        """Of the variants that a GPU can run, it takes the one where this is greatest."""
        return self.number, _SPECIFICITY.index(self.suffix)

    def __lt__(self, other: "Arch") -> bool:
        return self.preference < other.preference

    def ptx_runs_on(self, gpu: "Arch") -> bool:
        """The rule that `ptxas --help` gives under --gpu-name."""
        code = self.renumbered
        if code.suffix == "a":
            return gpu.number == code.number
        return gpu.number >= code.number and (code.suffix != "f" or gpu.major == code.major)

    def cubin_runs_on(self, gpu: "Arch") -> bool:
        """The rule by which nvlink picks a cubin: the same major version, and no lower a minor."""
        code = self.renumbered
        if code.suffix == "a" or _EMBEDDED & {code.number, gpu.number}:
            return gpu.number == code.number
        return gpu.major == code.major and gpu.number >= code.number
