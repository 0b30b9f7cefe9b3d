"""`gputool inspect-segments`"""

from pathlib import Path
from typing import Annotated

import typer

from gputool.terminal import options
from gputool.terminal.inputs import STDIN, check_stdin_used_once, named_input, named_or_piped
from gputool.terminal.options import Count, Text, Texts, count_option, size_option, text_option
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

EXAMPLES = (
    "gputool inspect-segments libfoo.so",
    "gputool inspect-segments k.cubin --kernels",
    "gputool inspect-segments foo.whl --require-arch H100 --require-arch sm_120 --max-size 400M",
    "gputool inspect-segments foo.whl --top 10",
    "gputool inspect-segments app.gpumod --verify --tile 0-3",
    "gputool inspect-segments new/libfoo.so --diff old/libfoo.so",
)


def inspect_segments(
    files: Annotated[
        Texts,
        typer.Argument(
            metavar="[FILE]...",
            help="A module, cubin, fatbin, ELF file, archive, wheel, PTX or folder; - or no "
            "file reads standard input.",
        ),
    ] = None,
    tile: Annotated[Texts, text_option("TILES", "Only these tiles: 7, 0-1471 or 0,2,4.")] = None,
    arch: Annotated[
        Texts, text_option("A", "Only images built for this architecture. Repeatable.")
    ] = None,
    loadable: Annotated[
        bool, typer.Option("--loadable", help="Only segments that have bytes in the file.")
    ] = False,
    segments: Annotated[
        bool, typer.Option("--segments", help="Give every image's segments, even in a library.")
    ] = False,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Give each kernel's registers, memory and code size.")
    ] = False,
    top: Annotated[
        Count, count_option("Rank kernels, templates and libraries by size; say what could go.")
    ] = None,
    extract: Annotated[Text, text_option("DIR", "Write each image there, under its name.")] = None,
    diff: Annotated[Text, text_option("OTHER", "Show what changed since this build.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Gate: check every byte.")] = False,
    toolchain: Annotated[
        Text,
        text_option(
            "TEXT", "Gate: the module must come from this toolchain. Default: $GPUTOOL_TOOLCHAIN."
        ),
    ] = None,
    no_check_hash: Annotated[
        bool, typer.Option("--no-check-hash", help="Accept a module from any toolchain.")
    ] = False,
    require_arch: Annotated[
        Texts, text_option("A", "Gate: every library must have code for it. Repeatable.")
    ] = None,
    allow_partial: Annotated[
        bool, typer.Option("--allow-partial", help="Accept a library that covers a GPU in part.")
    ] = False,
    driver: Annotated[
        Text, text_option("VERSION", "Gate: this driver, such as 550, must load the code.")
    ] = None,
    max_size: Annotated[Count, size_option("Gate: no file may be larger.")] = None,
    output_format: options.FormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Say what device code is inside a file, library or wheel.

    It needs no CUDA toolkit. The exit status is 1 if a gate fails or a module is damaged,
    and 2 if code that was not read leaves a gate undecided.
    """
    from gputool.views.inspect_segments import inspection_report
    from gputool.views.report import show_report
    from gputool_core.binary.parallel import tune_for_throughput
    from gputool_core.binary.tiles import parse_tiles
    from gputool_core.inspection.driver import parse_driver
    from gputool_core.inspection.listing import ImageFilter
    from gputool_core.inspection.run import InspectionRequest, run

    tune_for_throughput()
    output_format = options.chosen_format(output_format, as_json)
    if allow_partial and not require_arch:
        raise GputoolError("--allow-partial loosens --require-arch, so give that too")
    if top and diff:
        raise GputoolError("--top ranks one build and --diff compares two; give one of them")
    check_stdin_used_once([diff, *(files or [STDIN])])
    request = InspectionRequest(
        ImageFilter(frozenset(parse_tiles(",".join(tile))) if tile else None, arch or ()),
        segments=segments,
        loadable_only=loadable,
        kernels=kernels,
        top=top,
        extract_to=None if extract is None else Path(extract),
        earlier_build=None if diff is None else named_input(diff),
        verify=verify,
        check_package_hash=not no_check_hash,
        toolchain=toolchain,
        required_archs=require_arch or (),
        allow_partial=allow_partial,
        driver=None if driver is None else parse_driver(driver),
        max_size=max_size,
    )
    result = run(request, named_or_piped(files, EXAMPLES[0]), progress_bar)
    return show_report(inspection_report(result), output_format)
