"""Modules and libraries that a program loads itself, and the driver's linker."""

from dataclasses import dataclass, field

from gputool_core.cuda_runs.api.memory import release_block
from gputool_core.cuda_runs.calls import Call, Pointer, Size, serves
from gputool_core.cuda_runs.device_code import DeviceCode, read_image
from gputool_core.cuda_runs.errors import Code, CudaError
from gputool_core.cuda_runs.handles import Handle
from gputool_core.cuda_runs.kernels import Module
from gputool_core.cuda_runs.loading import kernel_of, load_module, place_managed
from gputool_core.cuda_runs.protocol import Command
from gputool_core.errors import InputError
from gputool_core.inputs.files import Input

_LAZY_LOADING = 2  # CU_MODULE_LAZY_LOADING


@dataclass(eq=False)
class Link(Handle):
    """What it makes is no cubin: it is the inputs' PTX, which is linked when it is loaded."""

    noun = "link"

    texts: list[str] = field(default_factory=list)
    outputs: list[tuple[int, int]] = field(default_factory=list)  # Their addresses and sizes.


def _load(call: Call, target: int, files: tuple[bytes, ...]) -> None:
    if call.name.startswith("cuModule"):
        call.context  # noqa: B018 (it raises if there is none)
    module = load_module(call, files)
    if not module.code.modules:
        raise module.code.without_ptx()
    for symbol in module.code.managed_symbols():
        place_managed(call, module, symbol, module.declaration(symbol, Code.InvalidPtx).size or 1)
    call.give(target, module)


def _read_file(call: Call, name: int) -> bytes:
    path = call.host.read_text(name)
    try:
        return Input(str(call.host.path(path))).read()
    except InputError as error:
        raise CudaError(Code.FileNotFound, f"{path}: {error.message}") from None


@serves(
    "cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary "
    "cuLibraryLoadData cudaLibraryLoadData"
)
def load_data(call: Call, module: Pointer, image: Pointer) -> None:
    _load(call, module, read_image(call.host, image))


@serves("cuModuleLoad cuLibraryLoadFromFile cudaLibraryLoadFromFile")
def load_file(call: Call, module: Pointer, name: Pointer) -> None:
    _load(call, module, (_read_file(call, name),))


@serves("cuModuleUnload cuLibraryUnload cudaLibraryUnload")
def unload_module(call: Call, module: Module) -> None:
    process = call.process
    call.wait(process.queue.issued)
    for block in process.blocks.live():
        if block.owner is module:
            release_block(call, block)
    process.device.unload(module.loaded)
    for item in (module, *module.kernels.values()):
        process.handles.remove(item)


@serves("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel")
def get_kernel(call: Call, kernel: Pointer, module: Module, name: Pointer) -> None:
    call.give(kernel, kernel_of(call, module, call.host.read_text(name)))


@serves("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount")
def count_kernels(call: Call, count: Pointer, module: Module) -> None:
    call.set_int(count, len(set(module.loaded.kernels)))


@serves("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels")
def list_kernels(call: Call, kernels: Pointer, room: int, module: Module) -> None:
    for number, symbol in enumerate(list(dict.fromkeys(module.loaded.kernels))[: max(room, 0)]):
        call.give(kernels + 8 * number, kernel_of(call, module, symbol))


@serves("cuLibraryGetModule")
def module_of_library(call: Call, module: Pointer, library: Module) -> None:
    call.give(module, library)


@serves(
    "cuModuleGetGlobal_v2 cuLibraryGetGlobal cudaLibraryGetGlobal "
    "cuLibraryGetManaged cudaLibraryGetManaged"
)
def get_variable(
    call: Call, address: Pointer, size: Pointer, module: Module, name: Pointer
) -> None:
    declared = module.declaration(call.host.read_text(name), Code.SymbolNotFound)
    variable = module.loaded.allocation_of(declared)
    for target, value in ((address, variable.address), (size, variable.size)):
        if target:
            call.set_word(target, value)


@serves("cuModuleGetLoadingMode")
def loading_mode(call: Call, mode: Pointer) -> None:
    call.set_int(mode, _LAZY_LOADING)


@serves("cuLinkCreate cuLinkCreate_v2")
def create_link(
    call: Call, _count: int, _options: Pointer, _values: Pointer, link: Pointer
) -> None:
    call.give(link, Link())


@serves("cuLinkAddData cuLinkAddData_v2")
def link_data(call: Call, link: Link, _kind: int, data: Pointer, size: Size) -> None:
    call.host.probe(data, size)
    content = call.host.read(data, size)
    is_text = b"\0" not in content.rstrip(b"\0")
    _add_to_link(call, link, content.rstrip(b"\0") if is_text else content)


@serves("cuLinkAddFile cuLinkAddFile_v2")
def link_file(call: Call, link: Link, _kind: int, name: Pointer) -> None:
    _add_to_link(call, link, _read_file(call, name))


def _add_to_link(call: Call, link: Link, content: bytes) -> None:
    code = DeviceCode([content], call.process.session.gpu)
    if not code.modules:
        raise code.without_ptx()
    link.texts += [module.text for module in code.modules]


@serves("cuLinkComplete")
def complete_link(call: Call, link: Link, image: Pointer, size: Pointer) -> None:
    content = "\n".join(link.texts).encode() + b"\0"
    address = call.process.blocks.map_pages(len(content), call.thread.channel)
    link.outputs.append((address, len(content)))
    call.host.write(address, content)
    call.set_word(image, address)
    if size:
        call.set_word(size, len(content))


@serves("cuLinkDestroy")
def destroy_link(call: Call, link: Link) -> None:
    for pages in link.outputs:
        call.thread.channel.ask(Command.UNMAP, *pages)
    call.process.handles.remove(link)
