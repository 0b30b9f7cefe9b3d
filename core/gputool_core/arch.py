"""Names of compilation targets, and which GPU can run the PTX written for each."""

import re
from dataclasses import dataclass

from gputool_core.errors import RuleError

__all__ = ["Arch"]

_NAME = re.compile(r"(?:sm_?|compute_?)?([1-9][0-9]?)\.?([0-9])([af]?)", re.IGNORECASE)
_RENAMED = {101: 110}  # CUDA 13 renumbered Thor.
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
        number = int(found[1] + found[2])
        return cls(_RENAMED.get(number, number), found[3].lower())

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def minor(self) -> int:
        return self.number % 10

    @property
    def preference(self) -> tuple[int, int]:
        """Of the variants that a GPU can run, it takes the one where this is greatest."""
        return self.number, _SPECIFICITY.index(self.suffix)

    def ptx_runs_on(self, gpu: "Arch") -> bool:
        """The rule that `ptxas --help` gives under --gpu-name."""
        if self.suffix == "a":
            return gpu.number == self.number
        return gpu.number >= self.number and (self.suffix != "f" or gpu.major == self.major)
