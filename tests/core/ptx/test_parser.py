import random
import re

import pytest

from gputool_core.errors import GputoolError
from gputool_core.ptx import PtxError
from gputool_core.resources import OccupancyFromPtx
from support import DATA
from support.ptx import kernel, module, ptxas_figures, shared, use
from support.toolkit import tool

FORMS = sorted((DATA / "ptx_forms").glob("[0-4]*.ptx"))
FORMS.remove(DATA / "ptx_forms" / "45_no_entry.ptx")
PLAIN_FORMS = [
    path for path in FORMS if not re.search(r'["#/]|version 9|extern .f', path.read_text())
]
BARE = module(kernel(shared("a", 64) + use("a") + "bar.sync 2;"))


def figures(text):
    kernels = OccupancyFromPtx.parse(text, "estimate").kernels
    return [(k.name, k.static_smem, k.barriers, k.bounds, k.register_usage) for k in kernels]


def respaced(text, rng):
    """Other white space and comments at every place where a token may end."""
    gaps = [" ", "\n", "\t \n ", " /* } ; */ ", " // {\n"]
    places = r"\s+|(?=[,;(){}\[\]<>])|(?<=[,;(){}\[\]<>@!])|(?<=[a-z])(?=\.[a-z])"
    return re.sub(places, lambda _: rng.choice(gaps), text)


@pytest.mark.parametrize("path", PLAIN_FORMS, ids=lambda path: path.stem)
def test_white_space_and_comments_between_tokens_change_nothing(path):
    text = path.read_text()
    assert figures(respaced(text, random.Random(path.name))) == figures(text)


@pytest.mark.parametrize("draw", range(5))
def test_respaced_ptx_still_reaches_ptxas(draw):
    text = respaced(BARE, random.Random(draw))
    (found,) = OccupancyFromPtx.parse(text, "ptxas", ptxas=tool("ptxas")).kernels
    assert (found.registers, found.static_smem, found.barriers) == ptxas_figures(BARE)["k"]


@pytest.mark.parametrize(
    "statement",
    [
        "frobnicate.async.L3::lazy.b32 {%r3, %r4}, [%rd1, {%r1}], 0f3F800000;",
        "@!%p1 teleport;",
        ".reg .e9m9 %odd<2>;",
        '.hint "new", 3;',
    ],
)
def test_what_a_later_ptx_may_add_is_no_error(statement):
    text = BARE.replace("bar.sync", f"{statement} bar.sync").replace("out)", "out) .newbound 4, 2")
    assert figures(text)[0][:3] == ("k", 64, 3)


@pytest.mark.parametrize("chatter", ["k.cu\n", "$ nvcc -ptx k.cu -o -\n", 'k.cu(3): warning: "x\n'])
def test_what_a_tool_printed_before_the_ptx_is_skipped(chatter):
    assert figures(chatter + BARE) == figures(BARE)


def test_a_declared_range_costs_nothing_until_it_is_used():
    huge = BARE.replace("%r<9>", "%r<2000000000>")
    assert figures(huge) == figures(BARE)
    (found,) = OccupancyFromPtx.parse(huge, "ptxas", ptxas=tool("ptxas")).kernels
    assert found.registers == ptxas_figures(BARE)["k"][0]


def test_copies_of_copies_do_not_grow_without_bound():
    doublings = "".join(f"mov.b64 %x{n + 1}, {{%x{n}, %x{n}}};" for n in range(80))
    text = module(kernel(f".reg .b64 %x<99>; ld.global.u64 %x0, [%rd1]; {doublings}"))
    assert figures(text)[0][-1].registers < 32


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (BARE + "/* open", 13, "comment is never closed"),
        (BARE[:-3], 5, "the body of k opens here and never closes"),
        (BARE[:-3] + "\n" + BARE, 5, "never closes"),
        (BARE + ".visible .entry cut(.param .u64", 13, "was the PTX cut short"),
        (BARE + "}", 13, "expected a directive, but found '}'"),
        (BARE + kernel(), 13, "k is defined twice"),
        (BARE.replace("bar.sync 2;", "bar.sync 2"), 9, "expected ',' or ';' before 'ret'"),
        (BARE.replace("bar.sync 2;", "bra NOWHERE;"), 9, "'NOWHERE' is not defined"),
        (BARE.replace("bar.sync 2;", "{" * 200_000 + "}" * 200_000), 9, "nest more than"),
        (BARE.replace("a[64]", "a[SIZE]"), 7, "expected a whole number, but found 'SIZE'"),
        (BARE.replace(".align 4", ".align 3"), 7, "not a power of two"),
        (BARE.replace("out)", "out) .maxntid 0"), 4, ".maxntid is 0"),
        (BARE.replace(".target sm_90\n", ""), 2, "expected '.target'"),
        (BARE.replace("sm_90", "sm_x"), 2, "not an architecture"),
        (BARE.replace(".address", "#include <a.h>\n.address"), 3, "preprocessor"),
        (kernel(), 1, "no header"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_ptx_is_refused_with_its_line_and_cause(text, line, cause):
    text = text.replace("ret;\n}\n", "ret;\n}\n\n", 1)
    with pytest.raises(PtxError, match=re.escape(cause)) as refusal:
        figures(text)
    assert refusal.value.line == line


def test_damaged_ptx_is_read_or_refused_with_our_own_errors():
    rng, read, refused = random.Random(0), 0, 0
    for _ in range(300):
        tokens = re.findall(r"\w+|\W", rng.choice(FORMS).read_text())
        for _ in range(rng.randint(1, 4)):
            place = rng.randrange(len(tokens))
            tokens[place : place + rng.randint(0, 3)] = rng.choices(tokens, k=rng.randint(0, 2))
        try:
            found = figures("".join(tokens))
        except GputoolError:
            refused += 1
        else:
            read += 1
            assert all(usage.low <= usage.registers <= usage.high for *_, usage in found)
    assert min(read, refused) >= 30


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(.param", "(.hidden .param"),
        ("(.param .u64", "(.param .novel(4) .u64"),
        (".visible .entry", ".visible .novel .entry"),
        (".entry k", ".entry .novel k"),
        ("out)", "out) .novel(1, .x) .newer 3, 4"),
        (".visible .entry", ".novel 1 { anything; } .visible .entry"),
        (".shared .align", ".novel .shared .align"),
    ],
)
def test_a_directive_newer_than_the_parser_changes_nothing(old, new):
    assert old in BARE
    assert figures(BARE.replace(old, new, 1)) == figures(BARE)
