"""What a module can be built for. docs/pack-module.md gives the sources of the figures."""

from typing import NamedTuple

from gputool_core.binary.tiles import MOST_TILES
from gputool_core.errors import RuleError

ADDRESS_SPACE = 1 << 64


class Target(NamedTuple):
    name: str
    tiles: int
    base: int = 0
    tile_bytes: int = ADDRESS_SPACE
    takes_cuda: bool = False


CUDA = Target("cuda", tiles=0, takes_cuda=True)
GENERIC = Target("generic", MOST_TILES, takes_cuda=True)
TARGETS = {
    target.name: target
    for target in (
        CUDA,
        Target("ipu-mk1", 1216, 0x40000, 262_144),
        Target("ipu-mk2", 1472, 0x4C000, 638_976),
        Target("ipu-c600", 1472, 0x4C000, 638_976),
        GENERIC,
    )
}
_HOST_TARGETS = ("cpu", "ipu-model")


def find_target(name: str) -> Target:
    key = name.strip().lower().replace("_", "-")
    if key in TARGETS:
        return TARGETS[key]
    choices = ", ".join(TARGETS)
    if key in _HOST_TARGETS:
        message = f"{key} is a host target, which has no device code to pack; use one of {choices}"
        raise RuleError("host-target", message)
    raise RuleError("unknown-target", f"unknown target {name!r}; use one of {choices}")
