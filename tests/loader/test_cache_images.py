"""`fb.DataLoader(cache=True)` on images: what it keeps, and that it never serves the wrong one."""

import errno
import gc
import io
import os
import random
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from small import textured
from torch.utils.data import Dataset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import feedbench as fb
from feedbench.cache import keyed, mapped
from feedbench.cache.store import Store
from feedbench.commands.cache import listing
from feedbench.loader.images import lazy

pytestmark = pytest.mark.filterwarnings("error:cache=True keeps nothing")
COUNT, HEIGHT, WIDTH = 20, 120, 160


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDBENCH_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for number in range(COUNT):
        path = folder / f"class {number % 4}" / f"{number:02}.{'jpg' if number % 5 else 'png'}"
        path.parent.mkdir(exist_ok=True)
        textured(number, *[(WIDTH, HEIGHT), (HEIGHT, WIDTH)][number % 2]).save(path)
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "phötos")


@pytest.fixture
def reads(monkeypatch):
    """Gets an item for each image whose bytes are read in this process."""
    calls, read = [], lazy.encoded_in
    monkeypatch.setattr(lazy, "encoded_in", lambda image: calls.append(1) or read(image))
    return calls


class Own(Dataset):
    def __init__(self, items, load):
        self.items, self.load = items, load

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.load(self.items[index]), index


def files_in(folder):
    return sorted(folder.glob("*/*"))


def tensors(*steps):
    return T.Compose([*steps, T.ToTensor()])


def thumbnail(file):
    return np.array(Image.open(file).convert("RGB").resize((32, 32)))


def epoch(loader, seed=0):
    torch.manual_seed(seed)
    random.seed(seed)
    return torch.cat([images for images, _ in loader])


def cached(dataset, **options):
    return fb.DataLoader(dataset, 8, cache=True, **options)


def uncached(dataset, seed=0, **options):
    return epoch(fb.DataLoader(dataset, 8, **options), seed)


def entries():
    return Store.at(None).entries()


def kept_bytes():
    return sum(entry.bytes for entry in entries())


@pytest.mark.parametrize(
    ("steps", "what", "pixels"),
    [
        ([T.RandomResizedCrop(32), T.RandomHorizontalFlip()], "decoded", HEIGHT * WIDTH),
        ([T.Resize(60), T.RandomCrop(48), T.RandomSolarize(128)], "resized", 60 * 80),
        ([T.Resize(60), T.CenterCrop(48)], "resized", 48 * 48),
        ([T.RandomHorizontalFlip(), T.Resize((40, 30))], "resized", 40 * 30),
        ([T.CenterCrop(100), T.RandomResizedCrop(32)], "cropped", 100 * 100),
        ([T.CenterCrop(100), T.Resize(40)], "resized", 40 * 40),
        ([T.Resize(105), T.RandomResizedCrop(32)], "resized", 105 * 140),
    ],
)
def test_keeps_the_fixed_steps_and_changes_no_batch(folder, reads, steps, what, pixels):
    dataset = ImageFolder(folder, tensors(*steps))
    loader = cached(dataset, shuffle=True)
    filling = epoch(loader)
    size = kept_bytes()
    reads.clear()
    filled, other = epoch(loader), epoch(loader, seed=1)
    assert not reads and kept_bytes() == size
    assert size == pytest.approx(COUNT * 3 * pixels, abs=COUNT * 400)
    assert torch.equal(filling, filled) and torch.equal(filled, uncached(dataset, shuffle=True))
    assert torch.equal(other, uncached(dataset, seed=1, shuffle=True))
    assert f"Cache: yes. It keeps images, {what}," in loader.explain()


def test_a_random_crop_of_a_kept_resize_is_within_a_level(folder):
    dataset = ImageFolder(folder, tensors(T.Resize(70), T.RandomCrop(48)))
    filling, filled = (epoch(cached(dataset)) for _ in range(2))
    assert torch.equal(filling, filled)
    assert (filled - uncached(dataset)).abs().max() < 1.01 / 255


def test_a_kept_file_is_not_opened_and_keeps_its_exif(folder, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 3
    textured(1, WIDTH, HEIGHT).save(files_in(folder)[1], exif=exif)
    dataset = ImageFolder(folder, tensors(ImageOps.exif_transpose, T.Resize((16, 16))))
    loader, expected = cached(dataset), uncached(dataset)
    epoch(loader)
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or real(file))
    assert torch.equal(epoch(loader), expected) and not opened


def test_an_image_can_still_be_loaded_after_its_copy_was_served(folder):
    def both(path):
        image = Image.open(path)
        return np.array(image.convert("RGB").resize((8, 8))) + np.array(image)[:8, :8]

    dataset = Own(files_in(folder), both)
    loader = cached(dataset)
    assert torch.equal(epoch(loader), epoch(loader)) and "cache" in loader.ways
    assert torch.equal(epoch(loader), uncached(dataset))


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}])
def test_workers_share_one_cache_and_the_parent_loads_nothing(folder, reads, options):
    dataset = ImageFolder(folder, tensors(T.RandomResizedCrop(32)))
    loader = cached(dataset, num_workers=2, **options)
    first = epoch(loader)
    size = kept_bytes()
    assert not torch.equal(first, epoch(loader, seed=1))
    assert not reads and kept_bytes() == size and entries()[0].state == "complete"
    assert torch.equal(first, uncached(dataset, num_workers=2))


@pytest.mark.parametrize("own", [False, True])
def test_changed_files_are_never_served_and_the_cache_stays_flat(folder, tmp_path, own):
    files = files_in(folder)
    for number in (0, 1):  # of one size, and perhaps with the same times
        textured(50 + number, 64, 64).save(tmp_path / f"{number}.bmp")
    files[3].unlink()
    files[3].symlink_to(tmp_path / "0.bmp")
    shutil.copy(tmp_path / "0.bmp", files[2])
    names = list(map(str, files))  # Pillow 10.1 opens a Path that is a link by its target's name
    dataset = Own(names, thumbnail) if own else ImageFolder(folder, tensors(T.Resize((32, 32))))
    loader = cached(dataset)
    before, size, times = epoch(loader), kept_bytes(), files[2].stat()
    files[2].write_bytes((tmp_path / "1.bmp").read_bytes())
    os.utime(files[2], ns=(times.st_atime_ns, times.st_mtime_ns))
    files[3].unlink()
    files[3].symlink_to(tmp_path / "1.bmp")
    shutil.copy(files[9], tmp_path / "new").replace(files[4])
    after = epoch(loader)
    assert (before != after).flatten(1).any(1).nonzero().flatten().tolist() == [2, 3, 4]
    assert torch.equal(after, uncached(dataset)) and kept_bytes() == size


def test_a_later_run_reuses_the_cache_until_its_files_change(folder, reads):
    dataset = Own(files_in(folder), thumbnail)
    epoch(cached(dataset))
    [first] = entries()
    loader = cached(dataset)
    iter(loader)
    reads.clear()
    epoch(loader)
    assert not reads and entries() == [first]
    assert "complete, in use" in next(listing.listed(None))
    del loader
    gc.collect()
    for number, path in enumerate(files_in(folder)):
        textured(70 + number, 64, 64).save(path)
    assert torch.equal(epoch(cached(dataset)), uncached(dataset))
    assert len(entries()) == 1 and entries() != [first]
    gc.collect()
    assert next(listing.cleared(None, None)).startswith("Removed 1 cache")


def test_a_size_that_changes_between_epochs_is_followed(folder, reads):
    dataset = ImageFolder(folder, tensors(T.Resize((32, 32))))
    loader = cached(dataset)
    epoch(loader)
    dataset.transform = tensors(T.Resize((48, 48)))
    expected = uncached(dataset)
    assert torch.equal(epoch(loader), expected) and torch.equal(epoch(loader), expected)
    reads.clear()
    assert torch.equal(epoch(loader), expected) and not reads


def test_a_rare_step_is_not_frozen(folder):
    rare = T.RandomApply([T.CenterCrop(50)], p=0.02)
    dataset = ImageFolder(folder, tensors(rare, T.Resize((8, 8))))
    loader, expected = cached(dataset), [uncached(dataset, seed) for seed in range(8)]
    assert len({each.sum().item() for each in expected}) > 1
    epoch(loader)
    size = kept_bytes()
    assert all(torch.equal(epoch(loader, seed), each) for seed, each in enumerate(expected))
    assert kept_bytes() == size


def test_files_picked_at_random_are_kept_once_each(folder):
    files = files_in(folder)
    dataset = Own(
        files * 2, lambda path: thumbnail(path) // 2 + thumbnail(random.choice(files)) // 2
    )
    loader = cached(dataset)
    for seed in range(3):
        assert torch.equal(epoch(loader, seed), uncached(dataset, seed))
        assert kept_bytes() == pytest.approx(COUNT * 32 * 32 * 3, abs=COUNT * 400)


def test_other_splits_and_orders_share_one_entry(folder):
    for seed in range(3):
        random.seed(seed)
        torch.manual_seed(seed)
        part, _ = random_split(Own(random.sample(files_in(folder), 18), thumbnail), [0.8, 0.2])
        assert torch.equal(epoch(cached(part)), uncached(part))
    assert len(entries()) == 1 and kept_bytes() < COUNT * (32 * 32 * 3 + 400)


def test_bytes_in_memory_are_kept_for_the_run_and_random_ones_are_not(folder):
    def load(encoded):
        image = Image.open(io.BytesIO(encoded)).convert("RGB").resize((32, 32))
        ImageOps.invert(image).save(again := io.BytesIO(), "JPEG", quality=random.randint(5, 95))
        return thumbnail(again)

    dataset = Own([path.read_bytes() for path in files_in(folder)], load)
    loader = cached(dataset)
    assert torch.equal(epoch(loader), uncached(dataset))
    size = kept_bytes()
    assert size == pytest.approx(COUNT * 32 * 32 * 3, abs=COUNT * 400)
    assert torch.equal(epoch(loader, 1), uncached(dataset, 1)) and kept_bytes() == size
    del loader, dataset
    gc.collect()
    assert not entries()


@pytest.mark.parametrize("damage", ["edited", "cut samples", "cut places", "junk", "deleted"])
def test_damage_costs_only_time(folder, reads, damage):
    dataset = ImageFolder(folder, tensors(T.RandomResizedCrop(16)))
    loader = cached(dataset)
    expected, _ = epoch(loader), epoch(loader)
    [entry] = entries()
    if damage == "edited":
        with entry.samples.open("r+b") as file:
            file.write(bytes(entry.bytes // 2))
    elif damage == "junk":
        entry.places.write_bytes(random.randbytes(entry.places.stat().st_size))
    elif damage == "deleted":
        shutil.rmtree(entry.folder)
    else:
        path = entry.samples if damage == "cut samples" else entry.places
        os.truncate(path, path.stat().st_size // 2 + 1)
    assert torch.equal(epoch(loader), expected)
    del loader
    assert torch.equal(epoch(loader := cached(dataset)), expected)
    reads.clear()
    assert torch.equal(epoch(loader), expected) and not reads


def test_a_broken_file_raises_the_datasets_own_error(folder):
    files_in(folder)[0].write_bytes(files_in(folder)[0].read_bytes()[:2000])
    with pytest.raises(OSError, match="truncated"):
        epoch(cached(ImageFolder(folder, tensors(T.Resize((8, 8))))))


@pytest.mark.parametrize("workers", [0, 1])
def test_one_that_cannot_fit_is_refused_at_once(folder, monkeypatch, workers):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    loader = cached(ImageFolder(folder, tensors(T.RandomResizedCrop(8))), num_workers=workers)
    with pytest.raises(fb.FeedbenchError, match=r"^A disk cache would need about 1\.15 MB"):
        iter(loader)
    assert not entries()
    epoch(cached(Own(files_in(folder) * 20, thumbnail)))  # whose files are counted only once


def test_a_full_disk_only_stops_it_growing(folder, monkeypatch):
    def write(file, values, offset, real=mapped._write):
        if offset > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file, values, offset)

    monkeypatch.setattr(mapped, "_write", write)
    loader = cached(dataset := Own(files_in(folder), thumbnail))
    with pytest.warns(RuntimeWarning, match="No space left") as caught:
        assert torch.equal(epoch(loader), epoch(loader))
    assert len(caught) == 1 and torch.equal(epoch(loader), uncached(dataset))
    assert entries()[0].state == "partial"


def test_each_reader_finds_the_latest_record_of_each_id(monkeypatch):
    monkeypatch.setattr(keyed, "_MOST_RECENT", 3)
    entry = mapped.MappedEntry.create(Store.at(None).root, "key", "")
    writer, reader = keyed.KeyedCache(entry, 10), keyed.KeyedCache(entry, 10)
    ids = [(-1) ** power * 100**power for power in range(10)]
    for id in ids:
        writer.put(id, b"old", mapped.ABSENT)
        reader.put(id, b"late", mapped.ABSENT)
    assert [reader.get(id).value for id in ids] == [b"old"] * 10 and entry.state == "complete"
    for id in ids[::2]:
        writer.put(id, b"new", writer.get(id).offset)
    for each in (writer, keyed.KeyedCache(entry, 10)):
        assert [each.get(id).value for id in [*ids, 7]] == [b"new", b"old"] * 5 + [None]
