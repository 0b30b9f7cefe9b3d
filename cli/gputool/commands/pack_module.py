"""`gputool pack-module`"""

import dataclasses
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gputool.terminal import options
from gputool.terminal.inputs import STDIN, check_stdin_used_once, named_input, named_or_piped
from gputool.terminal.options import Format, Text, Texts, text_option
from gputool.terminal.output import warn
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError
from gputool_core.files import atomic_write, check_output

if TYPE_CHECKING:
    from gputool_core.module.parts import Part

EXAMPLES = (
    "gputool pack-module k.sm_90.cubin k.ptx -o k.gpumod",
    "nvcc -ptx k.cu -o - | gputool pack-module -o k.gpumod",
    "gputool pack-module tiles/ 0-1471=table.bin@0x90000 --target ipu-mk2 -o app.gpumod",
    "gputool pack-module k.sm_80.cubin k.sm_90.cubin k.ptx --fatbin -o k.fatbin",
)


def pack_module(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE|-", help="Where to write; - is a pipe.")
    ],
    inputs: Annotated[
        Texts,
        typer.Argument(
            metavar="[INPUT]...",
            help="PTX, a cubin, a fatbin, an ELF file, a folder, an archive, TILES=PATH (ELF) or "
            "TILES=PATH@ADDRESS (raw bytes). TILES is 7, 0-1471 or 0,2,4. - or no input reads "
            "standard input.",
        ),
    ] = None,
    target: Annotated[
        Text,
        text_option(
            "NAME", "cuda, ipu-mk1, ipu-mk2, ipu-c600 or generic. Default: cuda for CUDA code."
        ),
    ] = None,
    toolchain: Annotated[
        Text,
        text_option(
            "TEXT", "What built the code. Default: $GPUTOOL_TOOLCHAIN, else what the inputs record."
        ),
    ] = None,
    tile_pattern: Annotated[
        Text,
        text_option("REGEX", "Finds the tile in an ELF file's name. Default: the last number."),
    ] = None,
    manifest: Annotated[Text, text_option("FILE.toml", "Take inputs and settings from it.")] = None,
    compress: Annotated[
        Literal["none", "lz4", "zstd"] | None,
        typer.Option(help="Default: zstd, or none for a fatbin.", case_sensitive=False),
    ] = None,
    fatbin: Annotated[
        bool, typer.Option("--fatbin", help="Write a standard CUDA fatbin instead.")
    ] = False,
    output_format: options.FormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Pack a program's device code into one verified file.

    The file is written whole or not at all, and the same inputs give the same bytes.
    """
    from gputool.views.pack_module import packed_report
    from gputool.views.report import show_report
    from gputool_core.binary.compression import Compression
    from gputool_core.binary.parallel import tune_for_throughput
    from gputool_core.module.fatbin_writer import fatbin_images, write_fatbin
    from gputool_core.module.manifest import Manifest, read_manifest
    from gputool_core.module.module import Module

    tune_for_throughput()
    destination = Path("/dev/stdout" if output == "-" else output)
    is_piped = _is_standard_output(destination)
    output_format = options.chosen_format(output_format, as_json)
    if output_format is not Format.TABLE and is_piped:
        raise GputoolError("a report and the packed file cannot both go to standard output")
    settings = Manifest()
    if manifest is not None:
        file = named_input(manifest)
        settings = read_manifest(file.read(), file.name, Path(manifest).parent)
    else:
        named_or_piped(inputs, EXAMPLES[0])
        inputs = inputs or [STDIN]
    parts = [*settings.parts, *_parts(inputs or [], manifest)]
    if not parts:
        raise GputoolError(f"{manifest} lists no input; add an [[input]] table")
    target, toolchain = target or settings.target, toolchain or settings.toolchain
    sources = [manifest or STDIN, *(p.source for p in parts if isinstance(p.source, str | Path))]
    check_output(destination, sources)

    module = None
    if fatbin:
        if toolchain:
            warn("a fatbin has no place for the toolchain, so it is not recorded")
        images, warnings = fatbin_images(parts, target)
    else:
        if output.lower().endswith(".fatbin"):
            warn(f"{output} will be a gputool module, which CUDA cannot load; add --fatbin")
        module = Module(parts, target, toolchain, tile_pattern or settings.tile_pattern)
        images, warnings = module.images, module.warnings
    sources += {image.source for image in images}
    try:
        with atomic_write(destination, sources) as stream, progress_bar("Packing") as progress:
            if stream.isatty():
                raise GputoolError("a packed file will not go to a terminal; use -o FILE or a pipe")
            if module:
                size = module.serialize(stream, compress, progress)
            else:
                size = write_fatbin(stream.write, images, Compression(compress or "none"), progress)
    except BrokenPipeError:
        return ExitStatus.PIPE_CLOSED
    if is_piped:
        for text in warnings:
            warn(text)
        return ExitStatus.FINE
    return show_report(packed_report(output, size, images, module, warnings), output_format)


def _is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        is_same = os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
        return is_same and str(path) != os.devnull
    return str(path) == "/dev/stdout"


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
