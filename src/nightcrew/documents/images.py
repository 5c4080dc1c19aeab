"""Pictures, upright and in a size and format that every provider takes."""

from collections.abc import Callable
from functools import partial
from io import BytesIO

from PIL import Image, ImageOps

from nightcrew.documents import Content, File, UnreadableError

# Anthropic's limits, which are the lowest. Past them a provider scales it down itself, or refuses it.
LONGEST_SIDE = 1568
PIXELS = 1_150_000
PNG_BYTES = 400_000  # larger than this, it is a photo


def pages(data: bytes, name: str) -> list[Callable[[], list[Content]]]:
    try:
        image = Image.open(BytesIO(data))
    except Image.DecompressionBombError:
        raise UnreadableError("It has too many pixels to unpack. Scale it down.") from None
    # A fax has pages, and an animation is shown as a still.
    count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    return [partial(_frame, image, index, name) for index in range(count)]


def _frame(image: Image.Image, index: int, name: str) -> list[Content]:
    image.seek(index)
    image.draft(None, (LONGEST_SIDE, LONGEST_SIDE))
    return [fitted(ImageOps.exif_transpose(image), name)]


def scale_for(width: float, height: float) -> float:
    return float(min(LONGEST_SIDE / max(width, height), (PIXELS / (width * height)) ** 0.5))


def fitted(image: Image.Image, name: str) -> File:
    """It is written anew, so a photo's place and camera stay here."""
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    scale = min(scale_for(*image.size), 1)
    image = image.resize((max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    flat.save(saved := BytesIO(), "PNG", compress_level=3)
    if saved.tell() <= PNG_BYTES:
        return File(saved.getvalue(), "image/png", name)
    flat.save(saved := BytesIO(), "JPEG", quality=85)
    return File(saved.getvalue(), "image/jpeg", name)
