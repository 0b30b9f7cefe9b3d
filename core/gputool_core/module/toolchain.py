"""The package hash names the toolchain that built the code. It is not a checksum of the module."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256

from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError

TOOLCHAIN_VARIABLE = "GPUTOOL_TOOLCHAIN"

_PTX_RELEASE = re.compile(rb"// Cuda compilation tools, release [0-9.]+, V([0-9.]{1,20})")
_PTX_HEAD_BYTES = 1024


class ToolchainError(InputError):
    """Another toolchain built the code than the one expected."""


def given_toolchain(toolchain: str | None) -> str | None:
    return toolchain or os.environ.get(TOOLCHAIN_VARIABLE) or None


def package_hash(toolchain: str | None) -> str | None:
    if toolchain is None:
        return None
    return sha256(toolchain.encode(errors="backslashreplace")).hexdigest()


def check_toolchain(recorded: str | None, expected: str, source: str) -> None:
    """`expected` is the toolchain's name, or its package hash."""
    if expected not in (recorded, package_hash(recorded)):
        built = f"was built with {recorded!r}" if recorded else "records no toolchain"
        raise ToolchainError(
            f"the package hash differs: the module {built}, but {expected!r} is expected; "
            "rebuild it, or turn the check off",
            source,
        )


def recorded_toolchain(images: Iterable[Image]) -> str | None:
    """`CUDA 13.0.88`, if the images say so. Several releases are all named."""
    releases = sorted(filter(None, set(map(_release, images))))
    return " + ".join(f"CUDA {release}" for release in releases) or None


def _release(image: Image) -> str | None:
    if image.kind is Kind.CUBIN:
        return Cubin(image.content(), image.source).toolkit
    found = image.kind is Kind.PTX and _PTX_RELEASE.search(image.content()[:_PTX_HEAD_BYTES])
    return found[1].decode() if found else None
