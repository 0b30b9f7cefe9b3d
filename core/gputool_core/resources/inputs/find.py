"""Decides by its content what an input is, and gathers its kernels."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.storage import Bytes, PathBytes, chunks, unreadable
from gputool_core.errors import InputError
from gputool_core.ptx.banners import banners_in
from gputool_core.ptx.parser import has_ptx_header, parse_ptx
from gputool_core.resources.errors import NoKernelError
from gputool_core.resources.inputs.variant import Found, Variant, ptx_variants
from gputool_core.resources.kernel import KernelResources
from gputool_core.text import check_size, decode_text

_HEAD_BYTES = 1 << 16


class Input(NamedTuple):
    name: str  # A path, unless the content was piped.
    open: Callable[[], Bytes]


class _Reading(NamedTuple):
    gpus: Sequence[Arch]
    only_ptx: bool  # The user chose how to count registers, so finished figures will not do.
    found: Found


def find_kernels(inputs: Sequence[Input], gpus: Sequence[Arch], only_ptx: bool) -> Found:
    reading = _Reading(gpus, only_ptx, Found())
    for each in inputs:
        if Path(each.name).is_dir():
            for path in _files_under(Path(each.name)):
                _read_if_relevant(path, reading)
        else:
            _read(each.open(), each.name, reading)
    if not reading.found.variants:
        raise NoKernelError(
            "there is no kernel here. A template kernel must be instantiated, and a log needs "
            "`-Xptxas -v` and a build that compiled something",
            ", ".join(each.name for each in inputs[:3]),
        )
    reading.found.variants = _without_linker_inputs(reading.found.variants)
    return reading.found


def _without_linker_inputs(variants: list[Variant]) -> list[Variant]:
    """A library or folder built with -rdc keeps the objects that went into its device link."""

    def is_linked(variant: Variant) -> bool:
        return isinstance(variant.code, KernelResources) and not variant.code.awaits_linking

    def is_unlinked(variant: Variant) -> bool:
        if isinstance(variant.code, KernelResources):
            return variant.code.awaits_linking
        return "--compile-only" in variant.code.recorded_options

    linked = {variant.name for variant in variants if is_linked(variant)}
    return [each for each in variants if not (is_unlinked(each) and each.name in linked)]


def _read(data: Bytes, source: str, reading: _Reading) -> None:
    variants = reading.found.variants
    first = len(variants)
    if _is_binary(data):
        from gputool_core.resources.inputs.binaries import read_binary

        read_binary(data, source, reading.gpus, reading.only_ptx, reading.found)
    else:
        check_size(len(data), source)
        _read_text(decode_text(data[:], source), source, reading)
    if len(variants) == first + 1 and Path(source).with_suffix(".json").is_file():
        from gputool_core.resources.inputs.triton import triton_launch

        variants[first] = replace(variants[first], metadata=triton_launch(Path(source)))


def _is_binary(data: Bytes) -> bool:
    if data[:1] in (b"/", b".", b"\n"):  # As PTX starts: spare it the binary readers' import.
        return False
    from gputool_core.module.contents import is_binary

    return is_binary(data)


def _read_text(text: str, source: str, reading: _Reading) -> None:
    if not has_ptx_header(text):
        from gputool_core.resources.inputs.build_log import is_build_log, read_build_log

        if is_build_log(text):
            if reading.only_ptx:
                raise InputError("a build log has no PTX; use --registers-from auto", source)
            assumed = reading.gpus[0] if len(reading.gpus) == 1 else None
            reading.found.variants += read_build_log(text, source, assumed)
            return
    reading.found.variants += ptx_variants(parse_ptx(text, source))
    if missing := _images_without_ptx(text):
        reading.found.unread.append(
            f"{source}: {missing:,} of the binary's modules came with no PTX, so any kernels in "
            "them are missing here. Give gputool the binary itself."
        )


def _images_without_ptx(text: str) -> int:
    """In a dump, by how many the machine code for some target outnumbers the PTX."""
    counts = Counter((each.member, each.kind, each.arch) for each in banners_in(text))
    most: Counter[tuple[str | None, str]] = Counter()
    for (member, kind, _), count in counts.items():
        most[member, kind] = max(most[member, kind], count)
    return sum(
        max(count - most[member, "ptx"], 0)
        for (member, kind), count in most.items()
        if kind == "elf"
    )


def _files_under(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise unreadable(error, error.filename) from error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if name != ".git")
        paths = (Path(parent, name) for name in sorted(names))
        # A library's versioned links would each repeat its kernels.
        yield from (path for path in paths if path.is_file() and not _links_into(path, folder))


def _links_into(path: Path, folder: Path) -> bool:
    return path.is_symlink() and path.resolve().is_relative_to(folder.resolve())


def _read_if_relevant(path: Path, reading: _Reading) -> None:
    """In a folder, files of other kinds are passed over; one of ours that is broken is not."""
    from gputool_core.module.ptx_images import starts_as_ptx
    from gputool_core.resources.inputs.triton import triton_launch

    data = PathBytes(str(path))
    # Triton keeps both forms of each kernel; take the one asked for.
    spare, kept = (".cubin", ".ptx") if reading.only_ptx else (".ptx", ".cubin")
    if path.suffix == spare and path.with_suffix(kept).is_file() and triton_launch(path):
        return
    if _is_binary(data) or starts_as_ptx(data) or (not reading.only_ptx and _is_log(data)):
        _read(data, str(path), reading)


def _is_log(data: Bytes) -> bool:
    from gputool_core.resources.inputs.build_log import is_build_log

    with suppress(InputError):
        decode_text(data[:_HEAD_BYTES])
        return any(is_build_log(decode_text(chunk)) for chunk in chunks(data))
    return False
