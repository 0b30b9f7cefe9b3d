"""NVIDIA's headers judge every struct, enum, export and signature that the server relies on."""

import ctypes
import re
import subprocess
from functools import cache
from inspect import signature

import pytest

from gputool_core.cuda_runs import calls, dispatch, facts  # noqa: F401 (it fills the tables)
from gputool_core.cuda_runs.api.entry_points import export_for
from gputool_core.cuda_runs.errors import Code
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.stand_ins.exports import EXPORTS, Api
from gputool_core.cuda_runs.structs import ENUMS, STRUCTS, Dim3
from gputool_core.devices import GPUS
from gputool_core.swizzle import MODES
from gputool_core.tensormap.dtypes import DATA_TYPES, type_name
from support.toolkit import CUDA

INCLUDES = {
    12: [CUDA.parent / "cuda_runtime" / "include", CUDA.parent / "cuda_nvcc" / "include"],
    13: [CUDA / "include"],
}
HEADERS = ["stddef.h", "cuda.h", "cuda_runtime_api.h", "library_types.h", "fatbinary_section.h"]


def compiled(release, lines, *flags):
    source = "\n".join([*(f"#include <{name}>" for name in HEADERS), *lines])
    assert (INCLUDES[release][0] / "cuda.h").is_file(), "`make test` installs the headers"
    includes = [f"-I{folder}" for folder in [*INCLUDES[release], CUDA / "include"]]
    command = ["c++", "-w", *includes, *flags, "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_that(release, claims):
    lines = [f'static_assert({claim}, "{claim}");' for claim in claims]
    assert lines
    compiled(release, lines, "-fsyntax-only")


@cache
def prototypes(release):
    """Each function's parameters, as text."""
    text = " ".join(compiled(release, [], "-E", "-P").split())
    found = re.findall(
        r"(?:CUresult|cudaError_t) (cu\w+) ?\(([^()]*(?:\([^()]*\)[^()]*)*)\);", text
    )
    return {name: re.sub(r" ?= [^,]*", "", parameters).split(",") for name, parameters in found}


@pytest.mark.parametrize("release", INCLUDES)
def test_struct_layouts(release):
    claims = [f"sizeof(cudaDeviceProp) == {facts.PROPERTIES_BYTES[release]}"]
    for layout in (layout for layout in STRUCTS if release in layout.releases):
        name = layout.c_name
        claims.append(f"sizeof({name}) >= {ctypes.sizeof(layout)}")
        for member, _ in layout._fields_:
            field = getattr(layout, member)
            claims.append(f"offsetof({name}, {member}) == {field.offset}")
            claims.append(f"sizeof({name}::{member}) == {field.size}")
    check_that(release, [*claims, "offsetof(CUDA_KERNEL_NODE_PARAMS, kern) == 56"])


@pytest.mark.parametrize("release", INCLUDES)
def test_enums_and_errors(release):
    claims = [f"{prefix}{item.name} == {item}" for enum, prefix in ENUMS.items() for item in enum]
    claims += [f"{code.runtime_name} == {code}" for code in Code]
    claims += [f"{code.full_driver_name} == {code.in_driver}" for code in Code]
    check_that(release, claims)


def test_the_tensor_maps_enums_are_in_the_drivers_order():
    text = compiled(13, [], "-E", "-P")
    types = re.findall(r"CU_TENSOR_MAP_DATA_TYPE_\w+", text)
    assert list(map(type_name, types)) == list(DATA_TYPES)
    swizzles = re.findall(r"CU_TENSOR_MAP_SWIZZLE_(\w+)", text)
    assert [re.sub(r"\D", "", name) for name in swizzles] == [re.sub(r"\D", "", m) for m in MODES]


def test_each_fact_has_the_number_of_an_attribute_of_a_like_name():
    found = re.findall(r"CU_DEVICE_ATTRIBUTE_(\w+) = (\d+)", compiled(13, [], "-E", "-P"))
    assert max(int(number) for _, number in found) == facts.LAST_ATTRIBUTE
    unlike = {
        "maxThreadsDim": "blockdim",
        "maxGridSize": "griddim",
        "memPitch": "maxpitch",
        "deviceOverlap": "gpuoverlap",
        "persistingL2CacheMaxSize": "maxpersistingl2cachesize",
        "accessPolicyMaxWindowSize": "maxaccesspolicywindowsize",
    }
    for member, (numbers, _) in facts.facts_of(GPUS["H100"]).items():
        letters = ".*".join(unlike.get(member, member).lower())
        for number in numbers:
            names = [name.replace("_", "").lower() for name, n in found if int(n) == number]
            assert any(re.search(letters, name) for name in names), (member, names)


@pytest.mark.parametrize("release", INCLUDES)
def test_every_function_of_the_headers_is_exported(release):
    assert len(prototypes(release)) > 700
    assert set(prototypes(release)) <= {*Api.RUNTIME.names, *Api.DRIVER.names}


def test_every_served_name_is_exported():
    assert {name for name, _ in calls.HANDLERS} <= {export.name for export in EXPORTS}


def width_of(parameter):
    """In bytes, of a parameter as a header declares it."""
    if "*" in parameter:
        return 8
    kind = re.sub(r"\b(const|struct|enum)\b", "", parameter).split()[:-1]
    return f"sizeof({' '.join(kind)})"


@pytest.mark.parametrize("release", INCLUDES)
def test_each_parameter_is_read_with_the_width_that_it_has(release):
    """A function may leave out the last ones, or serve calls that lack its own last ones."""
    claims = []
    for export in (export for export in EXPORTS if export.library.release in (1, release)):
        handler, declared = calls.handler_for(export), prototypes(release).get(export.name)
        if not handler or not declared or declared == ["void"]:
            continue
        _, *parameters = signature(handler.function).parameters.values()
        for parameter, text in zip(parameters, declared, strict=False):
            kind = parameter.annotation
            if export.name.startswith("cuMemset") and parameter.name == "value":
                continue  # It is cut to the element's size later.
            if kind in (int, calls.Unsigned):
                width = 4
            elif kind in (calls.Size, calls.Pointer) or (
                type(kind) is type and issubclass(kind, Handle)
            ):
                width = 8
            else:
                width = 12 if kind == Dim3 else ctypes.sizeof(kind.__metadata__[0])
            claims.append(f"{width_of(text)} == {width} /* {export.name}, {parameter.name} */")
    assert len(claims) > 700
    check_that(release, claims)


def test_a_name_and_a_version_lead_to_the_export_that_the_typedefs_give():
    """Each new typedef of a name stands for its next export."""
    typedefs = (CUDA / "include" / "cudaTypedefs.h").read_text()
    versions = {}
    for name, version in re.findall(r"\*PFN_(cu\w+?)_v(\d+)\)", typedefs):
        versions.setdefault(name, set()).add(int(version))
    assert len(versions) > 400
    for name, known in versions.items():
        if not any(re.fullmatch(rf"{name}(_v\d)?", served) for served, _ in calls.HANDLERS):
            continue
        for version in (version for version in sorted(known)[1:] if version > 11030):
            assert export_for(name, version - 1) != export_for(name, version), (name, version)
        assert export_for(name, max(known)) == export_for(name, 99999), name
