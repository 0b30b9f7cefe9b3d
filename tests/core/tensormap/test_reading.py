import json
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputool_core.errors import InputError
from gputool_core.tensormap import TensorMap
from gputool_core.tensormap.diagnosis import Usage, diagnose
from gputool_core.tensormap.reading import read_descriptors

DUMP = (Path(__file__).parents[3] / "samples" / "cutlass_tma_error.txt").read_text()
DUMPED = {
    **{"mode": "tiled", "dtype": "f16", "address": 0x7F3A40000000, "dims": [100, 1024, 1]},
    **{"strides": [200, 0], "box": [64, 128, 1], "element_strides": [1, 1, 1], "interleave": 0},
    **{"swizzle": "128B", "oob_fill": "zero", "l2": 2},
}
MAP = TensorMap.from_dict(DUMPED | {"strides": [208, 0]})
RAW = MAP.encode()
LINES = [(at, RAW[at : at + 16]) for at in range(0, 128, 16)]


def fields(data):
    [found] = read_descriptors(data.encode() if isinstance(data, str) else data)
    return found.descriptor.to_dict()


@pytest.mark.parametrize(
    "text",
    [
        DUMP,
        DUMP * 3,
        DUMP.replace("\n", "\r\n").encode("utf-16"),
        DUMP.replace(" ", "\xa0"),
        f"[info] dim 7, format 2\n```bash\n{DUMP}```\nAborted (core dumped)",
        "".join(f"[rank0]: 12:00:01 {line}\n" for line in DUMP.splitlines()),
        repr({"runtime_error": DUMP}),
        DUMP.replace("\n", " "),
        DUMP.split("\n", 1)[1],
        DUMP.replace("(", "[").replace(",1,1)", "]").replace(",0,0)", "]").replace(",", ", "),
        DUMP[:100] + "\n" + DUMP,
    ],
)
def test_a_dump_is_read_however_it_was_pasted(text):
    assert fields(text) == DUMPED


@pytest.mark.parametrize(
    "data",
    [
        RAW,
        RAW.hex(),
        RAW[:64].hex(),
        f"0x{RAW.hex().upper()}\n",
        f'"{RAW.hex()}"',
        RAW.hex(" ").encode("utf-16"),
        "{" + ", ".join(map(hex, RAW)) + "};",
        "".join(f"{at:08x}: {line.hex(' ', 2)}  ..@:...c 0......\n" for at, line in LINES),
        "".join(f"{at:08x}  {line.hex(' ')}  |..@:...c 0......|\n" for at, line in LINES[:6])
        + "*\n00000080\n",
        "".join(
            "{:#x} <map+{}>:\t{:#018x}\t{:#018x}\n".format(
                0x7FFD0000 + at, at, *struct.unpack("<2Q", line)
            )
            for at, line in LINES
        ),
        json.dumps(MAP.to_dict()),
        f"// operand A\n{json.dumps(MAP.to_dict() | {'schema': '1'})}",
        f"# operand A\n{RAW.hex()}",
        json.dumps({"schema": 1, "valid": True, "descriptor": MAP.to_dict()}).encode("utf-8-sig"),
        json.dumps(MAP.to_dict() | {"address": "0x7f3a40000000", "dtype": "float16"}),
    ],
)
def test_bytes_and_json_in_every_form(data):
    assert fields(data) == MAP.to_dict()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("hello", "found no descriptor"),
        (RAW.hex()[:-2], "got 127 bytes"),
        ('{"dtype": "f16",\n "dims": [4,}', "line 2: this is not valid JSON"),
        ("[" * 100_000, "nests too deeply"),
        ('{"schema": 2, "descriptor": {}}', "upgrade"),
        (DUMP.replace("boxDim", "box"), "no readable boxDim"),
        (DUMP.replace("(100,1024,1,1,1)", "0x7fc24e6b5e40"), "no readable globalDim"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_input_names_the_file_and_the_cause(text, words):
    with pytest.raises(InputError, match=f"^map.txt.*{words}"):
        read_descriptors(text.encode(), "map.txt")


@given(st.sampled_from([DUMP, json.dumps(DUMPED), RAW.hex()]), st.data())
def test_damaged_input_gives_a_diagnosis_or_our_own_error(text, data):
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text("0179-f,(", max_size=2)) + text[at + 1 :]
    try:
        found = read_descriptors(damaged.encode())[0]
    except InputError:
        return
    diagnosis = diagnose(found, Usage(expect_tx=0))
    assert not diagnosis.valid or found.descriptor.interleave
