"""The image recipes in the libraries that people use with a Python loader."""

import numpy as np
from PIL import Image

from feedbench.workloads import geometry, recipe
from rivals import decoded
from rivals.libraries import opencv, pytorch, spdl_io


def fill(work, operators, x, rows, draws):
    if operators in _FROM_CACHE:
        images, write, side = decoded.images(work), _FROM_CACHE[operators], x.shape[1]
        for out, row, drawn in zip(x, rows, draws, strict=True):
            top, left = drawn["crop_top"], drawn["crop_left"]
            write(out, images[row, top : top + side, left : left + side], drawn["flip"])
    else:
        for out, row, drawn in zip(x, rows, draws, strict=True):
            _FROM_FILE[operators](out, work, row, drawn)


def _plan(work, height, width, drawn):
    """The patch to cut out, the size to resample it to, and the corner of the square to keep."""
    if crop := recipe.find(recipe.RandomResizedCrop, work.recipe.operations):
        return map(int, geometry.patch(height, width, drawn)), (crop.size, crop.size), (0, 0)
    kept = geometry.window(work.recipe.operations, height, width, drawn)
    return (0, 0, height, width), (kept.resized_height, kept.resized_width), (kept.top, kept.left)


def _opened(path):
    image = Image.open(path)
    return image if image.mode == "RGB" else image.convert("RGB")


def _pillow(out, work, row, drawn):
    image, side = _opened(work.source.sample(row)), len(out)
    (top, left, height, width), size, (y, x) = _plan(work, image.height, image.width, drawn)
    if (width, height) != image.size:
        image = image.crop((left, top, left + width, top + height))
    down, across = size
    box = (
        x * width / across,
        y * height / down,
        (x + side) * width / across,
        (y + side) * height / down,
    )
    image = image.resize((side, side), Image.Resampling.BILINEAR, box)
    out[...] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if drawn["flip"] else image


def _on_arrays(decode, resize):
    def load(out, work, row, drawn):
        pixels, side = decode(work.source.sample(row)), len(out)
        (top, left, height, width), size, (y, x) = _plan(work, *pixels.shape[:2], drawn)
        pixels = resize(pixels[top : top + height, left : left + width], size)
        _write_with_opencv(out, pixels[y : y + side, x : x + side], drawn["flip"])

    return load


def _decode_with_opencv(path):
    cv2 = opencv()
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def _decode_with_pillow(path):
    return np.asarray(_opened(path))


def _resize_with_torch(pixels, size):
    torch = pytorch()
    # Its vectorised kernel is quickest on dense rows with the channels last.
    image = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    image = torch.nn.functional.interpolate(image, size, mode="bilinear", antialias=True)
    return image.numpy()[0].transpose(1, 2, 0)


def _resize_with_opencv(pixels, size):
    cv2 = opencv()
    shrinks = size[0] < len(pixels)  # only the area filter is antialiased
    return cv2.resize(
        pixels, size[::-1], None, 0, 0, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def _write_with_opencv(out, pixels, flip):
    if flip:
        opencv().flip(pixels, 1, out)
    else:
        out[...] = pixels


def _write_with_numpy(out, pixels, flip):
    if flip:
        for channel in range(3):  # or NumPy's inner loop would be three bytes long
            out[:, :, channel] = pixels[:, ::-1, channel]
    else:
        out[...] = pixels


def _ffmpeg(out, work, row, drawn):
    io, header, side = spdl_io(), work.source.header(row), len(out)
    (top, left, height, width), size, (y, x) = _plan(work, header.height, header.width, drawn)
    filters = [
        f"crop={width}:{height}:{left}:{top}:exact=1",
        f"scale={size[1]}:{size[0]}:flags=bilinear+accurate_rnd+full_chroma_int",
        "format=rgb24",
    ]
    pixels = io.to_numpy(io.load_image(work.source.sample(row), filter_desc=",".join(filters)))
    _write_with_opencv(out, pixels[y : y + side, x : x + side], drawn["flip"])


_FROM_FILE = {
    "pillow": _pillow,
    "pillow+torch": _on_arrays(_decode_with_pillow, _resize_with_torch),
    "opencv+torch": _on_arrays(_decode_with_opencv, _resize_with_torch),
    "opencv": _on_arrays(_decode_with_opencv, _resize_with_opencv),
    "spdl": _ffmpeg,
}
_FROM_CACHE = {"crop+opencv": _write_with_opencv, "crop+numpy": _write_with_numpy}
