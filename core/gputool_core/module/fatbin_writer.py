"""Writes a standard CUDA fatbin. With uncompressed cubins it equals what fatbinary 13.0 writes."""

import re
from collections.abc import Callable, Iterable, Sequence

from gputool_core.arch import Arch
from gputool_core.binary.compression import Compression, compress
from gputool_core.binary.cuda import fatbin
from gputool_core.binary.cuda.cubin import Cubin
from gputool_core.binary.image import Image, Kind
from gputool_core.binary.storage import chunks, spool
from gputool_core.errors import InputError, RuleError
from gputool_core.inputs.ptx_images import plain_ptx
from gputool_core.module.gather import PartImages
from gputool_core.module.parts import Part
from gputool_core.module.targets import find_target
from gputool_core.progress import Progress
from gputool_core.quantities import round_up

_KIND_CODES = {kind: code for code, kind in fatbin.KINDS.items()}
_64_BIT_LINUX = 0x11
_COMPATIBILITY_FLAG = 0x1000000  # fatbinary sets it, and copies `.nv.compat`, from sm_100 on.
_FIRST_WITH_COMPATIBILITY = 100
_OLD_THOR_TARGET = re.compile(rb"\.target\s+sm_101")  # The label must match the text.


def fatbin_images(
    parts: Iterable[Part], target: str | None
) -> tuple[Sequence[Image], Sequence[str]]:
    """The parts' images in the order given, and warnings."""
    if target and not find_target(target).takes_cuda:
        raise RuleError("target", f"a fatbin is for CUDA, not for {target}")
    found = PartImages(parts)
    _check_images(found.images)
    return found.images, found.warnings(knows_target=True)


def _check_images(images: Sequence[Image]) -> None:
    taken: dict[tuple[Kind, Arch | None], Image] = {}
    for image in images:
        if image.tile is not None:
            message = f"a fatbin holds only CUDA code, and {image.source} is for a tile"
            raise RuleError("fatbin-kind", message)
        if image.kind not in (Kind.CUBIN, Kind.PTX):
            if not (image.entry and image.entry.verbatim):
                message = f"{image.name} ({image.kind}) can be copied only from a plain fatbin"
                raise InputError(message, image.source)
            continue
        if (first := taken.setdefault((image.kind, image.arch), image)) is not image:
            raise RuleError(
                "duplicate-arch",
                f"{first.source} and {image.source} both give a {image.kind} for {image.arch}. "
                "A fatbin is one module in several variants, and only one would be used; "
                "write a fatbin for each",
            )


def write_fatbin(
    write: Callable[[bytes], object],
    images: Sequence[Image],
    compression: Compression,
    progress: Progress,
) -> int:
    """Write the images in the order given, as fatbinary does. Return the size in bytes."""

    def entry(count: int, image: Image) -> bytes:
        progress(count, len(images))
        return _entry(image, compression)

    # The header gives the size of all that follows.
    entries = spool((entry(*numbered) for numbered in enumerate(images)), "the fatbin")
    write(fatbin.HEADER.pack(fatbin.FATBIN_MAGIC, 1, fatbin.HEADER.size, len(entries)))
    for chunk in chunks(entries):
        write(chunk)
    return fatbin.HEADER.size + len(entries)


def _entry(image: Image, compression: Compression) -> bytes:
    arch = image.arch
    if image.kind not in (Kind.CUBIN, Kind.PTX) or arch is None:
        if not (image.entry and image.entry.verbatim):
            raise InputError(f"{image.name} names no architecture", image.source)
        return image.entry.verbatim[:]
    flags = _64_BIT_LINUX | fatbin.SUFFIX_FLAGS.get(arch.suffix, 0)
    flags |= image.entry.flags & fatbin.DEBUG_FLAG if image.entry else 0
    extras = b""
    if image.kind is Kind.PTX:
        data = plain_ptx(image) + b"\0"
        major, minor = image.ptx_version or (0, 0)
        if arch.number == 110 and _OLD_THOR_TARGET.search(data):
            arch = Arch(101, arch.suffix)
        options = " ".join(image.options).encode()
        # Even with no options: without the pair, nvlink and nvJitLink crash.
        extras = _pair(len(options), options + b"\0")
    else:
        data = image.read()
        cubin = Cubin(data, image.source)
        major, minor = 1, cubin.elf.abi_version
        if arch.number >= _FIRST_WITH_COMPATIBILITY:
            flags |= _COMPATIBILITY_FLAG
            if compatibility := cubin.section_bytes(".nv.compat"):
                extras = _pair(len(compatibility), b"\0" + compatibility)

    packed = compress(data, compression)
    is_packed = compression is not Compression.NONE
    payload = _padded(packed)
    header_fields = fatbin.EntryHeader(
        kind=_KIND_CODES[image.kind],
        mark=fatbin.ENTRY_MARK,
        header_size=fatbin.ENTRY.size + len(extras),
        stored_size=len(payload),
        compressed_size=len(packed) if is_packed else 0,
        pair_offset=fatbin.ENTRY.size if extras else 0,
        minor=minor,
        major=major,
        number=arch.number,
        identifier_offset=0,
        identifier_size=0,
        flags=flags | fatbin.COMPRESSION_FLAGS.get(compression, 0),
        reserved=0,
        size=len(data) if is_packed else 0,
    )
    return fatbin.ENTRY.pack(*header_fields) + extras + payload


def _pair(length: int, described: bytes) -> bytes:
    return fatbin.PAIR.pack(fatbin.ENTRY.size + fatbin.PAIR.size, length) + _padded(described)


def _padded(data: bytes) -> bytes:
    return data.ljust(round_up(len(data), fatbin.ALIGNMENT), b"\0")
