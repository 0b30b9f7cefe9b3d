import os

import pycxxfilt
import pytest

from gputool_core.errors import InputError, OutputError
from gputool_core.files import SVG, atomic_write
from gputool_core.names import Patterns, demangle, short_name
from gputool_core.text import check_version, decode_text, decode_toml
from support.hostile import symbol_that_doubles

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


def overwrite(path, *guards):
    with atomic_write(path, *guards) as stream:
        stream.write(b"new")


@pytest.mark.parametrize("name", ["input", "symbolic", "hard", "folder/../input", "here/input"])
def test_no_output_replaces_an_input_by_any_path(name, tmp_path):
    source = tmp_path / "input"
    source.write_text("old")
    (tmp_path / "symbolic").symlink_to("input")
    (tmp_path / "hard").hardlink_to(source)
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "folder").mkdir()
    with pytest.raises(OutputError, match="it is an input"):
        overwrite(tmp_path / name, ["-", "missing", source])
    assert (tmp_path / name).read_text() == "old"


def test_no_output_replaces_a_read_only_file(tmp_path):
    (tmp_path / "kept").touch(0o444)
    with pytest.raises(OutputError, match="read-only"):
        overwrite(tmp_path / "kept")


@pytest.mark.parametrize("old", ["", "<svg/>", '\ufeff<?xml version="1.0"?>\n<!-- a -->\n<svg '])
def test_a_picture_replaces_only_a_picture_or_an_empty_file(old, tmp_path):
    picture, page = tmp_path / "picture", tmp_path / "page"
    picture.write_text(old)
    page.write_text(f"<html>{old}")
    overwrite(picture, (), SVG)
    with pytest.raises(OutputError, match="not an SVG picture"):
        overwrite(page, (), SVG)
    assert (picture.read_text(), page.read_text()) == ("new", f"<html>{old}")


def test_a_descriptors_path_is_a_stream_even_when_it_leads_to_a_file(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier ")
    with log.open("a") as appended:
        (tmp_path / "link").symlink_to(f"/dev/fd/{appended.fileno()}")
        overwrite(tmp_path / "link", (), SVG)
    assert log.read_text() == "earlier new"


def test_a_circle_of_links_is_an_error(tmp_path):
    (tmp_path / "link").symlink_to("link")
    with pytest.raises(OutputError, match="symbolic links"):
        overwrite(tmp_path / "link")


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
        assert Patterns([pattern]).matching(symbol) == [pattern], pattern
    assert not Patterns(["sca", "scale<int>"]).matching(symbol)


def test_a_name_with_many_back_references_is_demangled_unless_it_blows_up():
    modest, huge = symbol_that_doubles(14), symbol_that_doubles(36)
    padded = modest + "i" * 2_000  # Its bound is too high for this process; its signature is not.
    assert demangle(huge) == huge
    assert demangle(padded) == pycxxfilt.demangle(padded)


@pytest.mark.parametrize(("version", "advice"), [("1", "write the number 1"), (2, "upgrade")])
def test_only_a_newer_version_asks_for_an_upgrade(version, advice):
    with pytest.raises(InputError, match=advice):
        check_version(version, 1, "file")


def test_no_break_spaces_are_plain_outside_strings():
    assert decode_toml('a\xa0=\u2003"b\xa0c"'.encode(), "file") == {"a": "b\xa0c"}
