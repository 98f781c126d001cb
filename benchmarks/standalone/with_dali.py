"""The alexnet recipe in plain DALI on the CPU, with its own reader and random operators."""

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator


def settings(cores):
    forms = ("fused", "staged", "region")
    return [f"{form}-{threads}" for form in forms for threads in (cores, 2 * cores)]


@pipeline_def
def photos(root, form):
    encoded, labels = fn.readers.file(file_root=str(root), random_shuffle=True, initial_fill=128)
    across, down, flip = *(fn.random.uniform(range=(0, 1)) for _ in "xy"), fn.random.coin_flip()
    if form == "region":
        side = fn.reductions.min(fn.peek_image_shape(encoded, adjust_orientation=False)[:2]) * 0.875
        image = fn.decoders.image_crop(
            encoded,
            crop_h=side,
            crop_w=side,
            crop_pos_x=across,
            crop_pos_y=down,
            adjust_orientation=False,
        )
        return fn.resize_crop_mirror(image, size=(224, 224), mirror=flip), labels
    image = fn.decoders.image(encoded, output_type=types.RGB, adjust_orientation=False)
    if form == "fused":
        # It draws from the whole resized image, not its central square, for the same work.
        image = fn.resize_crop_mirror(
            image,
            resize_shorter=256,
            crop=(224, 224),
            crop_pos_x=across,
            crop_pos_y=down,
            mirror=flip,
        )
    else:
        image = fn.resize_crop_mirror(image, resize_shorter=256, crop=(256, 256), mirror=flip)
        image = fn.crop(image, crop=(224, 224), crop_pos_x=across, crop_pos_y=down)
    return image, labels


def batches(root, batch_size, setting):
    form, threads = setting.split("-")
    pipeline = photos(
        root,
        form,
        batch_size=batch_size,
        num_threads=int(threads),
        device_id=None,
        exec_dynamic=True,
    )
    return DALIGenericIterator(pipeline, ["x", "y"])
