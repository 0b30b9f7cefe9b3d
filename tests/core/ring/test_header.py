"""The shipped header, judged by g++ and nvcc, and the atomics on both processors."""

import random
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from gputool_core.ring import PeerDead, RingBuffer, atomics, include_dir
from support import DATA, SAMPLES
from support.ring import LONG, Child, RawRing, planted, unique_name
from support.toolkit import CUDA, run_tool

NVCC = ["-std=c++17", "-arch=sm_90", "-I", include_dir(), "-Werror", "all-warnings"]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    program = tmp_path_factory.mktemp("ring") / "peer"
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{include_dir()}"]
    subprocess.run(["g++", *flags, DATA / "ring" / "peer.cpp", "-o", program], check=True)
    return program


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output(*command):
    return subprocess.check_output(command, text=True, timeout=LONG).splitlines()


@pytest.mark.parametrize("lanes", [1, 2])
def test_cpp_and_python_exchange_messages_across_the_wrap(peer, lanes):
    chance = random.Random(lanes)
    with (
        RingBuffer(f"{unique_name()} é/", 256, shared=True, producers=lanes) as there,
        RingBuffer(unique_name(), 256, shared=True) as back,
    ):
        with RawRing(back.kernel_id) as raw:
            raw.start_at(2**64 - 1024)
        back.spin_seconds = 0
        with running(peer, "echo", there.kernel_id, back.kernel_id) as echo:
            for _ in range(300):
                messages = [chance.randbytes(chance.randint(0, 120)) for _ in range(2)]
                there.write_many(messages, LONG)
                assert [back.read(LONG), back.read(LONG)] == messages
            assert (back.stats().total_writes, back.stats().missed_wakeups) == (600, 0)
            there.close()
            assert echo.communicate(timeout=LONG)[0] == "peer_closed\n"


def test_each_language_sees_the_others_death(peer):
    with (
        RingBuffer(unique_name(), 256, shared=True) as there,
        RingBuffer(unique_name(), 256, shared=True) as back,
    ):
        with Child(lambda: there.write(b"\x07")) as child:
            child.wait()
        assert output(peer, "wait", there.kernel_id, str(LONG)) == ["07.", "peer_dead"]
        there.write(b"x")
        with running(peer, "echo", there.kernel_id, back.kernel_id):
            assert back.read(LONG) == b"x"
        with pytest.raises(PeerDead, match="died"):
            back.read(LONG)


def test_a_cpp_exception_is_a_death(peer):
    with RingBuffer(unique_name(), 256, shared=True) as ring:
        assert output(peer, "fail", ring.kernel_id) == ["failed"]
        assert ring.read() == b"first"
        with pytest.raises(PeerDead, match="died"):
            ring.read(LONG)


def test_a_cpp_writer_drains_and_sees_a_death_while_there_is_room(peer):
    with (
        RingBuffer(unique_name(), 1 << 20, shared=True) as ring,
        running(peer, "send", ring.kernel_id) as writer,
    ):
        with suppress(ZeroDivisionError), ring.duplicate() as consumer:
            assert (consumer.read(LONG), writer.stdout.readline()) == (b"first", "ok\n")
            raise ZeroDivisionError
        assert writer.communicate(timeout=LONG)[0] == "peer_dead\n"


def test_cpp_reads_the_version_1_image_and_refuses_damage(peer):
    image = (DATA / "ring" / "version1.ring").read_bytes()
    messages = [b"before the wrap", b"second lane", bytes(range(100)), b""]
    with planted(image) as name:
        assert output(peer, "dump", name) == [f"{m.hex()}." for m in messages] + ["peer_closed"]
    for offset, verdict in [(8, "version"), (17, "damaged"), (1026, "corrupt"), (1536, "corrupt")]:
        with planted(image[:offset] + b"\x09" + image[offset + 1 :]) as name:
            assert verdict in output(peer, "dump", name)[-1]
    with RingBuffer(unique_name(), 64, shared=True) as ring:
        assert output(peer, "wait", ring.kernel_id, "0.01") == ["timeout"]


def test_a_cpp_release_with_nothing_found_moves_nothing(peer):
    with RingBuffer(unique_name(), 256, shared=True) as ring:
        ring.write(b"once")
        with ring.duplicate() as earlier:
            earlier.read()
        assert output(peer, "dump", ring.kernel_id) == ["timeout"]
        assert (ring.try_read(), ring.stats().total_reads) == (None, 1)


def test_the_samples_driver_feeds_an_echo_program(peer):
    lines = output(sys.executable, SAMPLES / "ring" / "feed.py", peer, "echo")
    assert "1000 messages came back unchanged" in lines


def test_device_code_touches_the_positions_only_with_system_scope_acquire_and_release(tmp_path):
    run_tool("nvcc", *NVCC, "-ptx", DATA / "ring" / "probe.cu", "-o", tmp_path / "probe.ptx")
    ptx = (tmp_path / "probe.ptx").read_text()
    assert not re.search(r"\b(atom|red)\.", ptx)

    # Control words lie at constant offsets from the parameter; records are at computed ones.
    offsets = {re.search(r"ld\.param\.u64\s+(%rd\d+)", ptx)[1]: 0}
    derived = r"(?:add\.s64|mov\.u64|cvta\.to\.global\.u64)\s+(%rd\d+), (%rd\d+)(?:, (\d+))?;"
    for target, source, constant in re.findall(derived, ptx):
        if source in offsets:
            offsets[target] = offsets[source] + int(constant or 0)
    touched = {}
    for opcode, base, constant in re.findall(r"((?:ld|st)\.\S+)[^;\[]*\[(%rd\d+)\+?(\d*)\]", ptx):
        if base in offsets:
            touched.setdefault(offsets[base] + int(constant or 0), set()).add(opcode)

    positions = {"ld.acquire.sys.u64", "st.release.sys.u64"}
    counters = {"ld.acquire.sys.u64", "st.relaxed.sys.u64"}
    assert touched == {
        128: {"ld.acquire.sys.u64"},
        **dict.fromkeys([1024, 1536], positions),
        **dict.fromkeys([1280, 1288, 1792, 1800], counters),
    }


def test_the_echo_sample_builds_and_its_kernel_is_handed_the_rings(tmp_path):
    program = tmp_path / "echo"
    run_tool("nvcc", *NVCC, "-L", CUDA / "lib", SAMPLES / "ring" / "echo.cu", "-o", program)
    symbols = run_tool("cuobjdump", "--dump-resource-usage", program).stdout.decode()
    assert "_Z4echoN7gputool4ring4ViewES1_" in symbols
    done = subprocess.run([program, unique_name(), "b"], capture_output=True, text=True)
    assert (done.returncode, "cannot open /dev/shm/" in done.stderr) == (1, True)
    with RingBuffer(unique_name(), 64, shared=True, producers=2) as ring:
        done = subprocess.run([program, *[ring.kernel_id] * 2], capture_output=True, text=True)
    assert (done.returncode, "one producer" in done.stderr) == (1, True)


def test_the_python_ends_atomics_and_spin_hint_compile_for_aarch64(monkeypatch):
    monkeypatch.setattr(atomics.platform, "machine", lambda: "aarch64")
    word, module = ir.IntType(64), ir.Module()
    function = ir.Function(module, ir.FunctionType(word, [word]), "probe")
    builder, (address,) = ir.IRBuilder(function.append_basic_block()), function.args
    atomics.store_release.emit(builder, address, address)
    atomics.full_fence.emit(builder)
    atomics.relax.emit(builder)
    builder.ret(atomics.load_acquire.emit(builder, address))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    code = target.emit_assembly(llvm.parse_assembly(str(module)))
    assert re.findall(r"^\t([a-z]+)", code, re.M) == ["stlr", "dmb", "yield", "ldar", "ret"]
