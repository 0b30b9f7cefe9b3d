"""Images from a PTX file as users have it: any encoding, with banners, or of several modules."""

from gputool_core.binary.image import Image, Kind, whole
from gputool_core.binary.naming import with_tag
from gputool_core.binary.ptx_header import read_ptx_header
from gputool_core.binary.storage import Bytes
from gputool_core.errors import InputError
from gputool_core.text import check_size, decode_text, with_plain_spaces

_HEAD_BYTES = 1 << 16


def starts_as_ptx(data: Bytes) -> bool:
    return read_ptx_header(_head(data).encode()) is not None


def may_hold_ptx(data: Bytes) -> bool:
    """Also true of PTX that follows a compiler's chatter or cuobjdump's banners."""
    head = _head(data)
    return ".version" in head or "Fatbin " in head


def ptx_images(data: Bytes, name: str, source: str) -> list[Image]:
    """A file of one module is kept as it is. Of several, each module's text is an image."""
    from gputool_core.ptx.parser import parse_ptx

    check_size(len(data), source)
    modules = parse_ptx(data[:], source)
    images = []
    for count, module in enumerate(modules, 1):
        image = whole(data, name, Kind.PTX, source)
        if len(modules) > 1:
            text = f"{module.text}\n".encode()
            image = whole(text, with_tag(name, f"{count}.{module.target}"), Kind.PTX, source)
        images.append(
            image._replace(
                arch=module.target, ptx_version=module.version, options=module.recorded_options
            )
        )
    return images


def plain_ptx(image: Image) -> bytes:
    """The text as a driver wants it: no byte order mark, wide characters, odd space or banner."""
    from gputool_core.ptx.parser import parse_ptx

    text = with_plain_spaces(decode_text(image.read(), image.source)).encode()
    if image.entry or (read_ptx_header(text) and b"\nFatbin " not in text):
        return text
    return f"{parse_ptx(text, image.source)[0].text}\n".encode()


def _head(data: Bytes) -> str:
    try:
        return with_plain_spaces(decode_text(data[:_HEAD_BYTES]))
    except InputError:
        return ""
