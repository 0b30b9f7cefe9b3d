"""Parses PTX down to each function's header. `body.py` reads a function's instructions."""

import re
from typing import Any

from gputool_core.arch import Arch
from gputool_core.errors import RuleError
from gputool_core.ptx import declarations
from gputool_core.ptx.banners import Banner, banners_in, without_banners
from gputool_core.ptx.declarations import DECLARATION_WORDS, LINKAGES, STATE_SPACES
from gputool_core.ptx.lexer import Lexer, PtxError, Source
from gputool_core.ptx.syntax import Function, LaunchBounds, PtxModule
from gputool_core.text import decode_text

_VERSION = re.compile(r"([0-9]{1,3})\.([0-9]{1,3})")
_HEADER = re.compile(r"(?<![\w$])\.version\s++[0-9]")
_CODE_BEFORE_HEADER = re.compile(
    r"^[ \t]*+(?:#[ \t]*+(?:define|if|include)|\.(?:target|entry|func|visible|weak|extern)\b)",
    re.MULTILINE,
)
_SHAPE_DIRECTIVES = ("maxntid", "reqntid", "reqnctapercluster")
_COUNT_DIRECTIVES = ("minnctapersm", "maxnreg", "maxclusterrank")


def parse_ptx(data: bytes | str, name: str = "<ptx>") -> list[PtxModule]:
    """Return the modules of a PTX file, or of the several that `cuobjdump -ptx` prints."""
    text = decode_text(data, name)
    if not text.strip():
        raise PtxError("it is empty; if it was piped, did the command before fail?", name)
    source = Source.from_text(name, without_banners(text))
    banners = list(banners_in(text))
    lexer = Lexer(source, _find_header(source, had_banners=bool(banners)))
    modules = []
    while lexer.token:
        modules.append(_parse_module(lexer))
    _apply_banners(modules, banners)
    return modules


def _apply_banners(modules: list[PtxModule], banners: list[Banner]) -> None:
    machine_code: dict[str | None, set[Arch]] = {}
    for banner in banners:
        if banner.kind == "elf" and banner.arch:
            machine_code.setdefault(banner.member, set()).add(banner.arch)
    waiting, line, counted_to = banners[::-1], 1, 0
    for module in modules if banners else ():
        line += module.source.text.count("\n", counted_to, module.start)
        counted_to = module.start
        while waiting and waiting[-1].last_line <= line:
            banner = waiting.pop()
            module.recorded_options, module.member = banner.ptxas_options, banner.member
            module.machine_code = frozenset(machine_code.get(banner.member, ()))


def _find_header(source: Source, had_banners: bool) -> int:
    """Skip whatever a compiler or a shell printed before the PTX, but never PTX itself."""
    header = _HEADER.search(source.text)
    end = header.start() if header else len(source.text)
    stray = _CODE_BEFORE_HEADER.search(source.text, 0, end)
    if stray and "#" in stray[0] and header:
        raise Lexer(source, stray.start()).unexpected(".version")
    if stray:
        message = "the PTX has no header; it must start with .version and .target"
        raise source.error(message, stray.start())
    if header:
        return header.start()
    if had_banners:
        raise PtxError(
            "cuobjdump found machine code but no PTX; give gputool the binary itself", source.name
        )
    raise PtxError(
        "this is not PTX: it has no .version directive. Make some with `nvcc -ptx`", source.name
    )


def _parse_module(lexer: Lexer) -> PtxModule:
    start = lexer.start
    lexer.expect(".version")
    if not (version := _VERSION.fullmatch(lexer.token)):
        raise lexer.unexpected("a version such as 8.5")
    lexer.take()
    lexer.expect(".target")
    target, debug = _parse_target(lexer)
    if target is None:
        raise lexer.source.error(".target names no architecture such as sm_90", start)
    module = PtxModule(
        lexer.source, start, start, (int(version[1]), int(version[2])), target, debug
    )
    while lexer.token not in ("", ".version"):
        _parse_statement(lexer, module)
    module.end = lexer.previous_end
    return module


def _parse_target(lexer: Lexer) -> tuple[Arch | None, bool]:
    position, words = lexer.start, [lexer.name()]
    while lexer.accept(","):
        words.append(lexer.name())
    try:
        targets = [Arch.parse(word) for word in words if word.startswith(("sm_", "compute_"))]
    except RuleError as error:
        raise lexer.source.error(str(error), position) from error
    return targets[0] if targets else None, "debug" in words


def _parse_statement(lexer: Lexer, module: PtxModule) -> None:
    linkage = None
    while lexer.token in LINKAGES:
        linkage = lexer.take()
        declarations.skip_unknown_qualifiers(lexer)
    if lexer.token in (".entry", ".func"):
        _parse_function(lexer, module, linkage)
    elif lexer.token in STATE_SPACES:
        module.variables += declarations.parse_variables(lexer, linkage)
    elif linkage:
        raise lexer.unexpected("a kernel, function or variable")
    elif lexer.accept(".target"):  # A later one may raise the first.
        target = _parse_target(lexer)[0] or module.target
        module.target = max(module.target, target)
    elif lexer.accept(".address_size"):
        module.address_size = lexer.integer()
    elif lexer.accept(".alias"):
        alias = lexer.name()
        lexer.expect(",")
        module.aliases[alias] = lexer.name()
        lexer.expect(";")
    elif lexer.accept(".pragma"):
        module.nounroll |= "nounroll" in lexer.skip_statement()
    elif lexer.accept(".section"):
        while lexer.token not in ("{", ""):
            lexer.take()
        lexer.skip_braces("this section")
    elif lexer.accept("@"):  # `@@DWARF ...`, the debug data of PTX 1.x, runs to the line's end.
        end = lexer.source.text.find("\n", lexer.start)
        lexer.seek(end if end >= 0 else len(lexer.source.text))
    elif not declarations.skip_debug_directive(lexer, module.files) and not lexer.accept(";"):
        _skip_unknown_directive(lexer)
        if lexer.token == "{":
            lexer.skip_braces("this directive's block")


def _skip_unknown_directive(lexer: Lexer) -> None:
    """Pass over a directive newer than this parser, and its plain arguments."""
    if not lexer.token.startswith(".") or len(lexer.token) == 1:
        raise lexer.unexpected("a directive")
    lexer.take()
    while lexer.token[:1] not in (".", "", ";", "{", "}", "#"):
        if lexer.token == "(":
            declarations.skip_parentheses(lexer)
        else:
            lexer.take()


def _parse_function(lexer: Lexer, module: PtxModule, linkage: str | None) -> None:
    position, is_kernel = lexer.start, lexer.take() == ".entry"
    declarations.skip_unknown_qualifiers(lexer)
    results = declarations.parse_parameters(lexer)
    name = lexer.name()
    parameters = declarations.parse_parameters(lexer)
    bounds, nounroll = _parse_directives(lexer)
    span = None
    if lexer.token == "{":
        start = lexer.end
        lexer.skip_braces(f"the body of {name}")
        span = start, lexer.previous_end - 1
    elif not lexer.accept(";") and not (linkage == ".extern" and lexer.token):
        raise lexer.unexpected(f"the body of {name}")

    earlier = module.functions.get(name)
    if earlier and span and earlier.body_span:
        raise lexer.source.error(f"{name} is defined twice", position)
    if span or not earlier:
        module.functions.pop(name, None)
        declared = earlier.first_declared if earlier else position
        module.functions[name] = Function(
            name, is_kernel, linkage, results, parameters, bounds, declared, span, nounroll
        )


def _parse_directives(lexer: Lexer) -> tuple[LaunchBounds, bool]:
    """A function's bounds, and whether it forbids unrolling."""
    found: dict[str, Any] = {}
    nounroll = False
    while lexer.token.startswith(".") and lexer.token not in DECLARATION_WORDS:
        directive = lexer.token[1:].replace("maxnctapersm", "minnctapersm")  # Its name before 2.0.
        if directive in _SHAPE_DIRECTIVES:
            lexer.take()
            shape = [_positive(lexer, directive)]
            while len(shape) < 3 and lexer.accept(","):
                shape.append(_positive(lexer, directive))
            found[directive] = (*shape, 1, 1)[:3]
        elif directive in _COUNT_DIRECTIVES:
            lexer.take()
            found[directive] = _positive(lexer, directive)
        elif lexer.accept(".explicitcluster") or lexer.accept(".blocksareclusters"):
            found[directive] = True
        elif lexer.accept(".pragma"):
            nounroll |= "nounroll" in lexer.skip_statement()
        else:
            _skip_unknown_directive(lexer)
    return LaunchBounds(**found), nounroll


def _positive(lexer: Lexer, directive: str) -> int:
    position, value = lexer.start, lexer.integer()
    if not value:
        raise lexer.source.error(f".{directive} is 0; it must be 1 or more", position)
    return value
