"""Writes images out as the files that they were."""

import os
from collections.abc import Sequence
from pathlib import Path

from gputool_core.binary.image import Image
from gputool_core.binary.naming import safe_name
from gputool_core.binary.storage import PathBytes, chunks, digest_of
from gputool_core.errors import OutputError
from gputool_core.files import atomic_write
from gputool_core.progress import Progress


def extract_images(images: Sequence[Image], folder: Path, progress: Progress) -> None:
    """Write each image into the folder. Raises OutputError if another file has its name."""
    paths = [folder / safe_name(image.name) for image in images]
    missing = []
    for image, path in zip(images, paths, strict=True):
        if not os.path.lexists(path):
            missing.append((image, path))
        elif (
            path.is_symlink()
            or not path.is_file()
            or digest_of(PathBytes(str(path))) != digest_of(image.content())
        ):
            raise OutputError(
                f"{path} exists and is not this image; remove it, or extract to another folder"
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot make the folder {folder}: {error.strerror}") from error
    for count, (image, path) in enumerate(missing, 1):
        with atomic_write(path) as stream:
            stream.writelines(chunks(image.content()))
        progress(count, len(missing))
