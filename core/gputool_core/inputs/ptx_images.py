"""Images from a PTX file as users have it: any encoding, with banners, or of several modules."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gputool_core.binary.image import Image, Kind
from gputool_core.binary.naming import with_tag
from gputool_core.binary.storage import Bytes
from gputool_core.ptx.banners import banners_in
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import PtxModule
from gputool_core.text import check_size, decode_text, with_plain_spaces


@dataclass(frozen=True, eq=False)
class _ParsedContent:
    """An image's content, with the module that was parsed to find it."""

    data: Bytes
    module: PtxModule

    def __call__(self) -> Bytes:
        return self.data


def ptx_images(data: Bytes, name: str, source: str) -> tuple[list[Image], int]:
    """Return an image for each module, and how many modules a dump shows to have no PTX.

    A file of one module is kept byte for byte. Raises PtxError if the text is not valid PTX.
    """
    check_size(len(data), source)
    text = decode_text(data[:], source)
    modules = parse_ptx(text, source)
    images = []
    for count, module in enumerate(modules, 1):
        own = data if len(modules) == 1 else f"{module.text}\n".encode()
        image = Image(
            name if len(modules) == 1 else with_tag(name, f"{count}.{module.target}"),
            Kind.PTX,
            len(own),
            len(own),
            _ParsedContent(own, module),
            source,
            arch=module.target,
            member=module.member,
            ptx_version=module.version,
            options=module.recorded_options,
        )
        images.append(image)
    return images, _modules_without_ptx(text)


def ptx_modules(image: Image) -> Iterator[PtxModule]:
    """Parse a PTX image. Its modules get the ptxas options that its binary records."""
    if isinstance(image.content, _ParsedContent):
        yield image.content.module
        return
    for module in parse_ptx(image.read(), image.own_source):
        module.recorded_options = module.recorded_options or image.options
        yield module


def plain_ptx(image: Image) -> bytes:
    """The text as a driver wants it: no byte order mark, wide characters, odd space or banner."""
    text = decode_text(image.read(), image.source)
    if not image.entry:
        module = next(ptx_modules(image))
        if module.source.text[: module.start].strip() or "\nFatbin " in text:
            text = f"{module.text}\n"
    return with_plain_spaces(text).encode()


def _modules_without_ptx(text: str) -> int:
    """In cuobjdump's output, by how many the cubins for some target outnumber the PTX."""
    counts = Counter((banner.member, banner.kind, banner.arch) for banner in banners_in(text))
    most: Counter[tuple[str | None, str]] = Counter()
    for (member, kind, _), count in counts.items():
        most[member, kind] = max(most[member, kind], count)
    members = {member for member, _ in most}
    return sum(max(most[member, "elf"] - most[member, "ptx"], 0) for member in members)
