"""`gputool inspect-segments`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gputool.terminal.inputs import STDIN, check_stdin_used_once, named_input, named_or_piped
from gputool.terminal.options import FormatOption, JsonFlag, chosen_format, size_option
from gputool.terminal.output import warn
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError
from gputool_core.quantities import counted

if TYPE_CHECKING:
    from gputool.views.modules.changes import Comparison
    from gputool_core.inputs.files import Input
    from gputool_core.inspection.listing import Selection
    from gputool_core.inspection.run import Inspection

EXAMPLES = (
    "gputool inspect-segments libfoo.so",
    "gputool inspect-segments k.cubin --kernels",
    "gputool inspect-segments foo.whl --require-arch H100 --require-arch sm_120 --max-size 400M",
    "gputool inspect-segments app.gpumod --verify --tile 0-3",
    "gputool inspect-segments new/libfoo.so --diff old/libfoo.so",
)


def inspect_segments(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="A module, cubin, fatbin, ELF file, archive, wheel or PTX; - or no file reads "
            "standard input.",
        ),
    ] = None,
    tile: Annotated[
        list[str] | None,
        typer.Option(metavar="TILES", help="Only these tiles: 7, 0-1471 or 0,2,4."),
    ] = None,
    arch: Annotated[
        list[str] | None,
        typer.Option(metavar="A", help="Only images built for this architecture. Repeatable."),
    ] = None,
    loadable: Annotated[
        bool, typer.Option("--loadable", help="Only segments that have bytes in the file.")
    ] = False,
    segments: Annotated[
        bool, typer.Option("--segments", help="Give every image's segments, even in a library.")
    ] = False,
    kernels: Annotated[
        bool,
        typer.Option("--kernels", help="Give each kernel's registers, memory and code size."),
    ] = False,
    extract: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each image there, under its name.")
    ] = None,
    diff: Annotated[
        str | None, typer.Option(metavar="OTHER", help="Show what changed since this build.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Gate: check every byte.")] = False,
    toolchain: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="Gate: the module must come from this toolchain. Default: $GPUTOOL_TOOLCHAIN.",
        ),
    ] = None,
    no_check_hash: Annotated[
        bool, typer.Option("--no-check-hash", help="Accept a module from any toolchain.")
    ] = False,
    require_arch: Annotated[
        list[str] | None,
        typer.Option(metavar="A", help="Gate: every fatbin must have code for it. Repeatable."),
    ] = None,
    max_size: Annotated[int | None, size_option("Gate: no file may be larger.")] = None,
    output_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> ExitStatus:
    """Say what device code is inside a file, library or wheel.

    It needs no CUDA toolkit. The exit status is 1 if a gate fails or a module is damaged.
    """
    from gputool.views.modules.present import show_inspections
    from gputool_core.binary.gpumod.reader import DamagedModuleError
    from gputool_core.binary.parallel import tune_for_throughput
    from gputool_core.binary.tiles import parse_tiles
    from gputool_core.inspection.listing import Selection
    from gputool_core.inspection.run import Request, inspect_files

    tune_for_throughput()
    output_format = chosen_format(output_format, as_json)
    selection = Selection(frozenset(parse_tiles(",".join(tile))) if tile else None, arch or ())
    request = Request(
        selection,
        segments=segments,
        loadable_only=loadable,
        kernels=kernels,
        extracts=extract is not None,
        verify=verify,
        check_package_hash=not no_check_hash,
        toolchain=toolchain,
        required_archs=require_arch or (),
        max_size=max_size,
    )
    if toolchain == "":
        raise GputoolError("--toolchain is empty; name one, or leave the option out")
    inputs = named_or_piped(files, EXAMPLES[0])
    for name in (*(files or ()), diff):
        if name and name != STDIN and os.path.isdir(name):  # noqa: PTH112 (it never raises)
            raise GputoolError(
                f"{name} is a folder; name the files in it, as in {name.rstrip('/')}/*.so"
            )
    if diff is not None and len(inputs) > 1:
        raise GputoolError("--diff compares two builds, so name one file beside it")
    check_stdin_used_once([diff, *(files or [STDIN])])
    inspections = inspect_files(((e.name, e.open()) for e in inputs), request, progress_bar)

    comparison, closing = None, []
    try:
        if diff is not None and inspections[0].loads:
            comparison = _compare(named_input(diff), inspections[0], selection)
        if extract:
            closing = _extract(inspections, extract)
    except DamagedModuleError as error:
        paths = [each.contents.path for each in inspections]
        place = paths.index(error.source) if error.source in paths else 0
        inspections[place] = inspections[place].with_damage(error)
    show_inspections(inspections, request, comparison, output_format, closing)
    failed = any(each.failures for each in inspections)
    return ExitStatus.ANSWER_IS_NO if failed else ExitStatus.FINE


def _compare(other: "Input", after: "Inspection", selection: "Selection") -> "Comparison":
    from gputool.views.modules.changes import Comparison
    from gputool_core.inputs.contents import read_contents
    from gputool_core.inspection.diff import compare

    with progress_bar("Comparing") as progress:
        before = read_contents(other.open(), other.name, progress)
        old, new = selection.apply([before, after.contents])
        return Comparison(before, after.contents, compare(old, new, progress))


def _extract(inspections: "list[Inspection]", folder: Path) -> list[str]:
    from gputool_core.inspection.extract import extract_images

    if not all(each.loads for each in inspections):
        warn("nothing was extracted, because a check failed")
        return []
    images = [image for each in inspections for image in each.images]
    with progress_bar("Extracting") as progress:
        extract_images(images, folder, progress)
    return [f"Extracted {counted(len(images), 'image')} to {folder}"]
