"""Writes Parquet, Arrow and JSONL files with the libraries that people write them with."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

NAMES = ["tench", "goldfish", "shark"]  # not in sorted order


def image(number, side=32, format="JPEG"):
    """Returns an encoded image that differs for each number."""
    pixels = np.random.default_rng(number).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def image_table(numbers, names=NAMES, side=32, labels=None):
    """Returns images as Hugging Face lays them out. Image `n` has the label `n % len(names)`."""
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    columns = {
        "image": [{"bytes": image(n, side), "path": f"{n}.jpg"} for n in numbers],
        "label": labels or [n % len(names) for n in numbers],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def parquet_images(folder, shards=2, rows=24, group=8, split="train", **options):
    """Writes shards of `rows` images each, numbered from 0, and returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{split}-{at:05}-of-{shards:05}.parquet" for at in range(shards)]
    for at, path in enumerate(paths):
        table = image_table(range(at * rows, (at + 1) * rows), **options)
        pq.write_table(table, path, row_group_size=group)
    return paths


def arrow_file(path, table, stream=True, rows=8, compression=None):
    """Writes a table as an IPC stream, as Hugging Face does, or else as an IPC file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, rows)
    return path


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
