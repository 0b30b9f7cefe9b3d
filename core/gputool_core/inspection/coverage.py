"""Whether each library of a file has code that a GPU can run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from gputool_core.binary.image import Image, Kind
from gputool_core.checks import CheckResult, Status
from gputool_core.devices import Device
from gputool_core.errors import option
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.image_choice import best_image
from gputool_core.inspection.libraries import Library
from gputool_core.names import listed, template_name

GATE = "require-arch"
_MOST_UNITS_NAMED = 200  # Naming a unit's kernels means decompressing it.
_UNJUDGED_KINDS = (Kind.TILE_IR, Kind.UNKNOWN)  # The driver may be able to compile these.


class CoverageLevel(StrEnum):
    COVERED = "covered"
    PARTLY = "partly"
    NOT_COVERED = "not-covered"
    UNDECIDED = "undecided"


class LibraryCoverage:
    """What a GPU would take from each unit of a library."""

    def __init__(self, library: Library, device: Device) -> None:
        self.library, self.device = library, device
        best = [(unit, best_image(unit.images, device.arch)) for unit in library.units]
        self.chosen = [image for _, image in best if image]
        unserved = [unit for unit, image in best if not image]
        self.lacking = [u for u in unserved if all(i.kind not in _UNJUDGED_KINDS for i in u.images)]
        self.unjudged = [u for u in unserved if any(i.kind in _UNJUDGED_KINDS for i in u.images)]

    @property
    def level(self) -> CoverageLevel:
        if self.lacking:
            has_some = self.chosen or self.unjudged
            return CoverageLevel.PARTLY if has_some else CoverageLevel.NOT_COVERED
        return CoverageLevel.UNDECIDED if self.unjudged else CoverageLevel.COVERED

    @cached_property
    def missing_kernels(self) -> list[str]:
        """The symbols of the kernels in the first units that have no code for the GPU."""
        return list(dict.fromkeys(n for u in self.lacking[:_MOST_UNITS_NAMED] for n in u.kernels))

    def check(self, path: str, allow_partial: bool) -> CheckResult:
        level, fix = self.level, None
        status = Status.UNDECIDED if self.unjudged else Status.PASSED
        if level is CoverageLevel.NOT_COVERED:
            status = Status.FAILED
        elif level is CoverageLevel.PARTLY and not allow_partial:
            status = Status.FAILED
            fix = f"if the library chooses its kernels by GPU, add {option('allow_partial')}"
        where = ", ".join(filter(None, (self.device.full_name, self.library.name)))
        message, details = f"{where}: {self._summary()}", tuple(self._details())
        return CheckResult(GATE, status, message, subject=path, fix=fix, details=details)

    def _summary(self) -> str:
        units = self.library.units
        if self.level is CoverageLevel.NOT_COVERED:
            return f"no code; {_offer([image for unit in units for image in unit.images])}"
        if len(units) == len(self.chosen) == 1:
            return _how_covered(self.chosen[0])
        counts = Counter(image.kind for image in self.chosen)
        newest = max(filter(None, (image.ptx_version for image in self.chosen)), default=None)
        shares = {
            "no code": len(self.lacking),
            "a cubin": counts[Kind.CUBIN],
            f"only PTX{_driver_need(newest)}": counts[Kind.PTX],
            "only LTO-IR (for a linker)": counts[Kind.LTO_IR],
            "only code that gputool cannot judge": len(self.unjudged),
        }
        text = ", ".join(f"{what} in {count:,}" for what, count in shares.items() if count)
        noun = "fatbins" if units[0].images[0].fatbin else "kernels"
        summary = f"of {len(units):,} {noun}, {text}"
        if self.lacking:
            missing = _examples(self.missing_kernels[:20], "; missing are")
            return f"partly covered: {summary}{missing}"
        return summary if self.unjudged else f"covered: {summary}"

    def _details(self) -> Iterator[str]:
        units = [*self.lacking, *self.unjudged] if len(self.library.units) > 1 else self.unjudged
        for place, unit in enumerate(units):
            first = unit.images[0]
            inner = first.member if first.member != self.library.name else None
            known_as = filter(None, (inner, first.entry and first.entry.identifier))
            name = f"the fatbin of {first.name}" if first.fatbin else first.name
            where = ", ".join([name, *known_as])
            kernels = unit.kernels[:20] if place < _MOST_UNITS_NAMED else []
            yield f"{where}: {_offer(unit.images)}{_examples(kernels, ', with')}"


class Coverage(NamedTuple):
    """One GPU's coverage by all the libraries of a file."""

    device: Device
    libraries: Sequence[LibraryCoverage]

    def checks(self, contents: Contents, allow_partial: bool) -> list[CheckResult]:
        results = [library.check(contents.path, allow_partial) for library in self.libraries]
        if results or contents.unread:
            return results
        has_amd = any(image.kind is Kind.AMDGPU for image in contents.images)
        message = f"{self.device.full_name}: there is no CUDA code"
        message += ", only AMD GPU code" if has_amd else ""
        return [CheckResult(GATE, Status.FAILED, message, subject=contents.path)]


def _examples(symbols: Sequence[str], lead: str) -> str:
    names = list(dict.fromkeys(map(template_name, symbols)))
    return f"{lead} {', '.join(names[:3])}{' and others' * (len(names) > 3)}" if names else ""


def _how_covered(image: Image) -> str:
    if image.kind is Kind.CUBIN:
        return f"covered by a cubin for {image.arch}"
    if image.kind is Kind.PTX:
        return f"covered only by PTX for {image.arch}{_driver_need(image.ptx_version)}"
    return f"covered only by LTO-IR for {image.arch}, which a linker must compile"


def _driver_need(version: tuple[int, int] | None) -> str:
    return f" (the driver must know PTX {version[0]}.{version[1]})" if version else ""


def _offer(images: Sequence[Image]) -> str:
    offers = dict.fromkeys(f"{image.kind} {image.arch or ''}".strip() for image in images)
    return f"it has {listed(list(offers), most=12)}"
