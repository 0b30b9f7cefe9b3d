"""How the host launches a kernel."""

from typing import NamedTuple


class LaunchRequest(NamedTuple):
    """What the host would ask for. None leaves a figure to be worked out, or unknown."""

    block: tuple[int, ...] | None = None
    dynamic_smem: int | None = None
    carveout: int | None = None
    opt_in: bool = True
    grid: tuple[int, ...] | None = None
    stages: int | None = None
    cluster: tuple[int, ...] | None = None
    framework: str | None = None  # Such as Triton, which opts in and chooses the clusters itself.
    configuration: str | None = None  # The framework's settings, such as `4 warps, 3 stages`.
    cooperative: bool | None = None

    def overridden_by(self, other: "LaunchRequest") -> "LaunchRequest":
        """Figures that `other` gives replace these. Not opting in holds if either says so."""
        merged = LaunchRequest._make(
            b if b is not None else a for a, b in zip(self, other, strict=True)
        )
        return merged._replace(opt_in=self.opt_in and other.opt_in)
