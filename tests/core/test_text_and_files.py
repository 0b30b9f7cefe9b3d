import os

import pytest

from gputool_core.errors import InputError, OutputError
from gputool_core.files import atomic_write
from gputool_core.names import matches, short_name
from gputool_core.text import decode_text

TEXT = "größe = 1\nnext\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert decode_text((TEXT.replace("\n", newline) + "\0").encode(encoding)) == TEXT


def test_binary_data_is_not_taken_for_text():
    with pytest.raises(InputError, match=r"a\.bin: this is binary data"):
        decode_text(b"\x7fELF\2\1\1\0\0\0\0\0\0\0\0\0\2\0\xbe", "a.bin")


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")

    def fill_the_disk():
        with atomic_write(path) as stream:
            stream.write(b"new")
            raise OSError(28, "No space left on device")

    with pytest.raises(OutputError, match="No space left"):
        fill_the_disk()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept", "old")]


def test_a_write_keeps_the_files_mode_and_the_link_to_it(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as stream:
        stream.write(b"through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        ("f", "f"),
        ("_Zinvalid", "_Zinvalid"),
        ("_ZN2ns5scaleIfEEvPT_i", "ns::scale<float>"),
        ("_ZN12_GLOBAL__N_14fillEPFviE", "fill"),
        ("__nv_static_25__a1ddbe27_5_an_cu__Z3reci__Z1sPi", "s"),
    ],
)
def test_short_names_drop_the_return_type_and_parameters(symbol, short):
    assert short_name(symbol) == short


def test_a_kernel_matches_by_any_spelling_but_not_by_a_fragment():
    symbol = "_ZN2ns5scaleIfEEvPT_i"
    for pattern in (
        symbol,
        "scale",
        "ns::scale",
        "scale<float>",
        "*sca*",
        "void ns::*(float*, int)",
    ):
        assert matches(symbol, [pattern]), pattern
    assert not matches(symbol, ["sca", "scale<int>"])
