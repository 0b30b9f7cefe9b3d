"""`gputool pack-module`"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gputool.terminal.inputs import STDIN, check_stdin_used_once, named_input, named_or_piped
from gputool.terminal.options import Format, FormatOption, JsonFlag, chosen_format
from gputool.terminal.output import warn
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

if TYPE_CHECKING:
    from gputool_core.module.manifest import Manifest
    from gputool_core.module.parts import Part

EXAMPLES = (
    "gputool pack-module k.sm_90.cubin k.ptx -o k.gpumod",
    "nvcc -ptx k.cu -o - | gputool pack-module -o k.gpumod",
    "gputool pack-module tiles/ 0-1471=table.bin@0x90000 --target ipu-mk2 -o app.gpumod",
    "gputool pack-module k.sm_80.cubin k.sm_90.cubin k.ptx --fatbin -o k.fatbin",
)


def pack_module(
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="FILE|-", help="Where to write; - is a pipe."),
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="PTX, a cubin, a fatbin, an ELF file, a folder, an archive, TILES=PATH (ELF) or "
            "TILES=PATH@ADDRESS (raw bytes). TILES is 7, 0-1471 or 0,2,4. - or no input reads "
            "standard input.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="cuda, ipu-mk1, ipu-mk2, ipu-c600 or generic. Default: cuda for CUDA code.",
        ),
    ] = None,
    toolchain: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="What built the code. Default: $GPUTOOL_TOOLCHAIN, else what the inputs record.",
        ),
    ] = None,
    tile_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="Finds the tile in an ELF file's name. Default: the last number."
        ),
    ] = None,
    manifest: Annotated[
        str | None, typer.Option(metavar="FILE.toml", help="Take inputs and settings from it.")
    ] = None,
    compress: Annotated[
        Literal["none", "lz4", "zstd"] | None,
        typer.Option(help="Default: zstd, or none for a fatbin.", case_sensitive=False),
    ] = None,
    fatbin: Annotated[
        bool, typer.Option("--fatbin", help="Write a standard CUDA fatbin instead.")
    ] = False,
    output_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> ExitStatus:
    """Pack a program's device code into one verified file.

    The file is written whole or not at all, and the same inputs give the same bytes.
    """
    from gputool.views.pack_module import Destination, packed_report
    from gputool.views.report import show_report
    from gputool_core.binary.compression import Compression
    from gputool_core.binary.parallel import tune_for_throughput
    from gputool_core.module.module import Module

    tune_for_throughput()
    destination = Destination(output)
    output_format = chosen_format(output_format, as_json)
    if output_format is not Format.TABLE and destination.is_stdout:
        raise GputoolError("a report and the packed file cannot both go to standard output")
    settings = _read_manifest(manifest) if manifest else None
    if inputs or not settings:
        named_or_piped(inputs, EXAMPLES[0])
        inputs = inputs or [STDIN]
    parts = [*(settings.parts if settings else ()), *_parts(inputs or [], manifest)]
    if not parts:
        raise GputoolError(f"{manifest} lists no input; add an [[input]] table")
    if settings:
        target, toolchain = target or settings.target, toolchain or settings.toolchain
        tile_pattern = tile_pattern or settings.tile_pattern
    destination.refuse_to_replace(
        [part.source for part in parts if isinstance(part.source, str | Path)]
    )

    module = None
    if fatbin:
        from gputool_core.module.fatbin_writer import fatbin_images, write_fatbin

        if toolchain:
            warn("a fatbin has no place for the toolchain, so it is not recorded")
        images, warnings = fatbin_images(parts, target)
        with destination.open() as stream, progress_bar("Packing") as progress:
            size = write_fatbin(stream.write, images, Compression(compress or "none"), progress)
    else:
        if output.lower().endswith(".fatbin"):
            warn(f"{output} will be a gputool module, which CUDA cannot load; add --fatbin")
        module = Module(parts, target, toolchain, tile_pattern)
        images, warnings = module.images, module.warnings
        with destination.open() as stream, progress_bar("Packing") as progress:
            size = module.serialize(stream, compress, progress)
    if destination.is_stdout:
        for text in warnings:
            warn(text)
        return ExitStatus.FINE
    return show_report(packed_report(output, size, images, module, warnings), output_format)


def _read_manifest(argument: str) -> "Manifest":
    from gputool_core.module.manifest import read_manifest

    source = named_input(argument)
    return read_manifest(source.read(), source.name, Path(argument).parent)


def _parts(arguments: list[str], manifest: str | None) -> "list[Part]":
    from gputool_core.module.parts import Part

    parts = [Part.parse(argument) for argument in arguments]
    check_stdin_used_once([manifest, *(part.source for part in parts)])
    piped = named_input(STDIN)
    return [
        dataclasses.replace(part, source=piped.open(), name=piped.name)
        if part.source == STDIN
        else part
        for part in parts
    ]
