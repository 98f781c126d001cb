import copy
import gc
import io
import pickle
import random
import threading
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps, ImageSequence
from small import textured
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import v2

import feedbench as fb
from feedbench.data.jpeg import Jpeg
from feedbench.loader import dataloader
from feedbench.loader.images import compose
from feedbench.loader.images.picture import Decoded, Picture
from feedbench.loader.images.way import Images

T = transforms
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEVEL = 1 / 255 / min(STD)
FLOATS = v2.ToDtype(torch.float32, scale=True)
IN_MODULE = random.Random()
BICUBIC = T.InterpolationMode.BICUBIC


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(dataloader, "_cores", lambda: 3)


def usual(*between):
    crop = T.RandomResizedCrop(48), T.RandomHorizontalFlip()
    return T.Compose([*crop, *between, T.ToTensor(), T.Normalize(MEAN, STD)])


def both(dataset, **arguments):
    """Two epochs of each class from the same seeds, and our loader."""
    passes = []
    for kind in (torch.utils.data.DataLoader, fb.DataLoader):
        torch.manual_seed(0), random.seed(0), np.random.seed(0), IN_MODULE.seed(0)
        loader = kind(copy.deepcopy(dataset), **{"batch_size": 6, "shuffle": True, **arguments})
        passes.append([batch for _ in range(2) for batch in loader])
    return *passes, loader


def assert_alike(expected, made, tolerance):
    if isinstance(expected, list | tuple | dict):
        assert type(made) is type(expected) and len(made) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_alike(expected[key], made[key], tolerance)
    elif torch.is_tensor(expected):
        assert (type(made), made.dtype, made.shape) == (
            type(expected),
            expected.dtype,
            expected.shape,
        )
        if expected.dim() < 3:
            assert torch.equal(made, expected)
        else:
            assert made.stride() == expected.stride() or expected.dim() == 3
            errors = (made.float() - expected.float()).abs().flatten(-3).mean(-1)
            assert errors.max() <= tolerance
    else:
        assert made == expected


class Own(torch.utils.data.Dataset):
    def __init__(self, folder, load, transform=None):
        self.paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.load, self.transform = load, transform or usual()

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.load(self, self.paths[index]), index


def rgb(path):
    return Image.open(path).convert("RGB")


COMPOSES = {
    "training": (usual(), LEVEL),
    "evaluation": (T.Compose([T.Resize(64), T.CenterCrop(55), T.ToTensor()]), 1 / 255),
    "flips first": (
        T.Compose(
            [T.RandomVerticalFlip(), T.RandomHorizontalFlip(), T.RandomCrop(71), T.ToTensor()]
        ),
        1e-6,
    ),
    "two resizes": (
        T.Compose(
            [T.Resize(100), T.RandomResizedCrop((40, 60), interpolation=BICUBIC), T.ToTensor()]
        ),
        1 / 255,
    ),
    "padded": (T.Compose([T.CenterCrop(300), T.RandomCrop(300, 8), T.PILToTensor()]), 0),
    "nested": (T.Compose([T.Compose([T.Resize((32, 32))]), usual()]), LEVEL),
    "grey": (
        T.Compose([T.Resize((40, 40)), T.Grayscale(), T.ToTensor(), T.Normalize(0.5, 0.25)]),
        LEVEL,
    ),
    "jitter": (usual(T.ColorJitter(0.4, 0.4, 0.4)), LEVEL),
    "solarize": (usual(T.RandomSolarize(128, 1), T.RandomPosterize(2, 1)), 1e-6),
    "erasing": (T.Compose([usual(), T.RandomErasing(1)]), LEVEL),
    "lambda": (T.Compose([usual(), lambda x: x.sign()]), 1e-3),
    "resize of floats": (
        T.Compose([T.ToTensor(), T.Normalize(MEAN, STD), T.Resize((30, 30))]),
        LEVEL,
    ),
    "no antialias": (T.Compose([T.ToTensor(), T.Resize((30, 30), antialias=False)]), 1e-6),
    "padded floats": (T.Compose([T.ToTensor(), T.Normalize(MEAN, STD), T.CenterCrop(200)]), 1e-6),
    "v2": (
        v2.Compose([v2.RandomResizedCrop(48), v2.ToImage(), FLOATS, v2.Normalize(MEAN, STD)]),
        LEVEL,
    ),
    "v2 on tensors": (
        v2.Compose([v2.ToImage(), v2.RandomResizedCrop(48), v2.RandomHorizontalFlip(), FLOATS]),
        1 / 255,
    ),
    "v2 unscaled": (
        v2.Compose([v2.Resize((9, 9)), v2.PILToTensor(), v2.ToDtype(torch.float32)]),
        1,
    ),
    "v2 halves": (
        v2.Compose([v2.Resize((9, 9)), v2.ToImage(), v2.ToDtype(torch.half, True)]),
        0.004,
    ),
    "v2 policy": (v2.Compose([v2.ToImage(), v2.Resize((48, 48)), v2.RandAugment()]), 0),
}


@pytest.mark.parametrize("name", COMPOSES)
def test_a_compose_gives_the_stock_batches_with_the_same_seed(photos, name):
    transform, tolerance = COMPOSES[name]
    some = torch.utils.data.Subset(datasets.ImageFolder(photos, transform), range(0, 25, 2))
    expected, made, loader = both(some)
    assert_alike(expected, made, tolerance)
    assert ("images" in loader.ways) == (name not in ("no antialias", "v2 policy"))


@pytest.mark.parametrize("lasting", [False, True])
def test_workers_give_the_stock_batches_and_all_can_be_kept(photos, lasting):
    dataset = datasets.ImageFolder(photos, usual())
    expected, made, loader = both(dataset, batch_size=4, num_workers=2, persistent_workers=lasting)
    assert_alike(expected, made, LEVEL)
    assert "images" in loader.ways


def test_odd_files_give_what_pillow_makes_of_them(odd_photos):
    expected, made, loader = both(Own(odd_photos, lambda self, path: self.transform(rgb(path))))
    assert_alike(expected, made, LEVEL)
    assert "images" in loader.ways


def test_an_image_folders_transform_sees_the_files_tags(odd_photos):
    upright = T.Compose([ImageOps.exif_transpose, T.CenterCrop(64), T.ToTensor()])
    expected, made, loader = both(datasets.ImageFolder(odd_photos, upright))
    assert_alike(expected, made, 1e-6)
    assert "images" in loader.ways


def pasted(self, path):
    image = rgb(path)
    before = image.crop((0, 0, 80, 80))
    image.paste((255, 0, 0), (0, 0, 60, 60))
    return self.transform(image), self.transform(before)


def from_memory(self, path):
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        return self.transform(image), image.size, image.format


def drafted(self, path):
    image = Image.open(path)
    image.draft("RGB", (60, 60))
    return self.transform(image.convert("RGB"))


def rarely_touched(touch):
    def load(self, path):
        tensor = self.transform(rgb(path))
        self.calls = getattr(self, "calls", set()) | {path}
        return touch(tensor) if len(self.calls) > 9 else tensor

    return load


LOADS = {
    "dict": lambda self, path: {"x": self.transform(rgb(path)), "name": path.name},
    "two views": lambda self, path: [self.transform(each) for each in [rgb(path)] * 2],
    "one view twice": lambda self, path: [self.transform(rgb(path))] * 2,
    "changed in place": lambda self, path: self.transform(rgb(path)).mul_(0.5).transpose_(1, 2),
    "upright": lambda self, path: self.transform(ImageOps.exif_transpose(Image.open(path))),
    "no compose": lambda self, path: np.array(rgb(path).resize((20, 30))).transpose(2, 0, 1) / 255,
    "own draws": lambda self, path: (self.transform(rgb(path)), random.random(), np.random.rand()),
    "pasted": pasted,
    "from memory": from_memory,
    "drafted": drafted,
    "copied late": rarely_touched(torch.tensor),
    "to numpy late": rarely_touched(lambda tensor: torch.from_numpy(tensor.numpy() + 1)),
    "pickled late": rarely_touched(lambda tensor: pickle.loads(pickle.dumps(tensor))),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", LOADS)
def test_an_own_getitem_gives_the_stock_batches(photos, name):
    expected, made, loader = both(Own(photos, LOADS[name]))
    assert_alike(expected, made, LEVEL)
    assert ("images" in loader.ways) == (name != "no compose")


def test_generators_that_the_dataset_or_its_module_hold_are_not_moved_by_the_check(photos):
    def load(self, path):
        return self.transform(rgb(path)), self.rngs["train"].random(), IN_MODULE.random()

    dataset = Own(photos, load)
    dataset.rngs = {"train": np.random.default_rng(0)}
    expected, made, loader = both(dataset)
    assert_alike(expected, made, LEVEL)
    assert "images" in loader.ways


def some(folder, load, *steps):
    dataset = Own(folder, load, T.Compose(steps))
    dataset.paths = dataset.paths[:8]
    return dataset


def plainly(self, path):
    return self.transform(rgb(path))


def thresholded_in_place(self, path):
    return self.transform(rgb(path)).round_()


RESIZED = T.Resize((64, 64)), T.ToTensor()
EXACT = {
    "v1": (plainly, T.CenterCrop(64), T.ToTensor(), T.Normalize(MEAN, STD)),
    "v2": (plainly, v2.ToImage(), v2.CenterCrop(64), FLOATS, v2.Normalize(MEAN, STD)),
    "a mask": (lambda self, path: (self.transform(rgb(path)) > 0.5).float(), *RESIZED),
    "a mask made in place": (thresholded_in_place, *RESIZED),
    "strong jitter": (plainly, RESIZED[0], T.ColorJitter(0.8, 0.8, 0.8), RESIZED[1]),
}


@pytest.mark.parametrize("name", EXACT)
def test_what_is_not_resized_or_could_magnify_a_difference_is_exact(photos, name):
    expected, made, loader = both(some(photos, *EXACT[name]))
    assert_alike(expected, made, 0)
    assert "images" in loader.ways


def thumbnail_of_opened(image):
    image.thumbnail((50, 50))
    return np.array(image).sum()


def thumbnail_of_converted(image):
    (image := image.convert("RGB")).thumbnail((50, 50), reducing_gap=None)
    return np.array(image).sum()


def read_after_its_with(image):
    with image:
        image.convert("RGB")
    return np.array(image).sum()


def all_frames(image):
    return sum(np.array(each.convert("RGB")).sum() for each in ImageSequence.Iterator(image))


@pytest.mark.parametrize(
    "use", [thumbnail_of_opened, thumbnail_of_converted, read_after_its_with, all_frames]
)
def test_an_opened_image_is_still_pillows_after_the_check(photos, tmp_path, use):
    first, second = textured(0, 120, 110), textured(1, 120, 110)
    for name in ("a.jpg", "b.png"):
        first.save(tmp_path / name)
    first.save(tmp_path / "c.png", save_all=True, append_images=[second])

    def load(self, path):
        return plainly(self, path), int(use(Image.open(path))) if path.parent == tmp_path else 0

    dataset = some(photos, load, *RESIZED)
    dataset.paths[4:] = sorted(tmp_path.iterdir())
    expected, made, loader = both(dataset, shuffle=False, batch_size=1)
    assert_alike(expected, made, 1 / 255)
    assert "images" in loader.ways


def test_many_views_of_an_image_take_one_decode_and_one_resize(photos, monkeypatch):
    def load(self, path):
        image = Image.open(path)
        corners = [image.crop((left, 0, left + 9, 9)).convert("RGB") for left in range(5)]
        return [np.array(each) for each in [*corners, *self.transform(image.convert("RGB"))]]

    dataset, calls = some(photos, load, T.Resize(40), T.TenCrop(32)), []

    def counted(name, function):
        return lambda *arguments: calls.append(name) or function(*arguments)

    batches = iter(fb.DataLoader(dataset, batch_sampler=[range(5), [5]]))
    next(batches)
    monkeypatch.setattr(Jpeg, "region", counted("decode", Jpeg.region))
    monkeypatch.setattr(Image.Image, "resize", counted("resize", Image.Image.resize))
    next(batches)
    assert calls == ["decode", "resize"]


def test_small_images_are_left_to_the_dataset(photos):
    small = textured(0, 32, 32)
    loader = fb.DataLoader(some(photos, lambda self, _: self.transform(small), T.ToTensor()), 4)
    assert "It would save nothing" in " ".join(loader.explain().split())


@pytest.mark.parametrize("is_kept", [False, True])
def test_no_memory_is_lent_for_images_that_are_stacked_or_kept(photos, is_kept):
    def load(self, path):
        kept.append(image := plainly(self, path))
        return image if is_kept else torch.stack([kept.pop()])

    kept, sizes = [], []
    way = Images(
        some(photos, load, *RESIZED),
        {},
        1,
        lambda size: sizes.append(size) or np.empty(size, np.uint8),
    )
    for _ in range(3):
        with way.batch(range(4)) as batch:
            samples = batch.finished(batch.samples(slice(0, 4)))
        batch.collated(samples, torch.utils.data.default_collate)
    assert len(sizes) == 1


def test_explain_does_not_fail_for_a_dataset_with_keys_of_its_own():
    loader = fb.DataLoader({"a": 1, "b": 2}, sampler=["a", "b"])
    assert "after the first batch" in loader.explain()


def test_a_collate_fn_gets_whole_samples_of_the_usual_classes(photos):
    transform = v2.Compose([v2.Resize(40), v2.ToImage(), FLOATS])
    dataset = Own(photos, lambda self, path: (self.transform(rgb(path)), rgb(path)), transform)
    expected, made, _ = both(dataset, collate_fn=list)
    assert_alike(expected, made, 1 / 255)
    assert {type(each) for (parts, _) in made[-2] for each in parts} == {
        tv_tensors.Image,
        Image.Image,
    }


def test_a_dataset_that_fetches_whole_batches_is_still_asked_for_them(photos):
    class Whole(Own):
        def __getitems__(self, indices):
            return [(*self[index], len(indices)) for index in indices]

    expected, made, loader = both(Whole(photos, lambda self, path: self.transform(rgb(path))))
    assert_alike(expected, made, LEVEL)
    assert "images" in loader.ways


def test_changing_a_batch_leaves_the_samples_that_the_dataset_kept(photos):
    def remembered(self, path):
        if path not in self.kept:
            self.kept[path] = self.transform(rgb(path))
        return self.kept[path]

    dataset = Own(photos, remembered)
    dataset.kept = {}
    loader = fb.DataLoader(dataset, 5)
    first = [(images.clone(), images.zero_())[0] for images, _ in loader]
    assert_alike(first, [images for images, _ in loader], 0)


def test_a_wrong_kernel_is_caught_and_the_dataset_is_used(photos, monkeypatch):
    write = compose.Tone.write

    def off_by_two(tone, picture, out):
        write(tone, picture, out)
        out += 2 * LEVEL

    monkeypatch.setattr(compose.Tone, "write", off_by_two)
    expected, made, loader = both(datasets.ImageFolder(photos, usual()))
    assert_alike(expected, made, 0)
    assert "images" not in loader.ways
    assert "sample[0] is off by" in " ".join(loader.explain().split())


def test_code_that_tells_a_lazy_image_from_a_real_one_is_left_alone(photos):
    def exacting(self, path):
        image = rgb(path)
        assert type(image) is Image.Image
        return self.transform(image)

    expected, made, loader = both(Own(photos, exacting))
    assert_alike(expected, made, 0)
    assert "images" not in loader.ways


@pytest.fixture
def with_broken(tmp_path):
    for number in range(14):
        path = tmp_path / f"{number:02}.{'png' if number % 2 else 'jpg'}"
        textured(number, 110, 100).save(path)
        if number in (1, 10, 11):
            path.write_bytes(path.read_bytes()[:1500])
    return tmp_path


def test_a_broken_file_fails_where_the_dataset_catches_it(with_broken):
    def forgiving(self, path):
        try:
            image = rgb(path)
        except OSError:
            image = Image.new("RGB", (8, 8), "red")
        return self.transform(image)

    dataset = Own(with_broken, forgiving, T.Compose([T.Resize((16, 16)), T.ToTensor()]))
    expected, made, loader = both(dataset, shuffle=False)
    assert_alike(expected, made, 1 / 255)
    assert "images" in loader.ways


@pytest.mark.parametrize("broken", [10, 11])
def test_a_broken_file_raises_pillows_error(with_broken, broken):
    dataset = Own(with_broken, lambda self, path: self.transform(rgb(path)))
    batches = iter(fb.DataLoader(dataset, batch_sampler=[range(2, 10), [12, broken, 13]]))
    next(batches)
    with pytest.raises(OSError, match="truncated"):
        next(batches)


def test_no_file_is_left_open_and_the_libraries_are_as_they_were(photos):
    before = dict(vars(ImageFile.ImageFile)), T.Compose.__call__, v2.Compose.forward
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        list(fb.DataLoader(Own(photos, lambda self, path: self.transform(rgb(path))), 5))
        gc.collect(1)
    assert not [each for each in caught if str(photos) in str(each.message)]
    assert (dict(vars(ImageFile.ImageFile)), T.Compose.__call__, v2.Compose.forward) == before


def test_another_thread_gets_ordinary_images_meanwhile(photos):
    seen = set()

    def load(self, path):
        other = threading.Thread(target=lambda: seen.add(type(rgb(path))))
        other.start(), other.join()
        return self.transform(rgb(path))

    list(fb.DataLoader(Own(photos, load), 5))
    assert seen == {Image.Image}


def test_explain_names_what_runs_as_written_and_leaves_the_seed_alone(photos):
    loader = fb.DataLoader(datasets.ImageFolder(photos, usual(T.ColorJitter(0.4))), 4)
    before = torch.get_rng_state()
    text = " ".join(loader.explain().split())
    assert "Images in one pass: yes." in text and "as written: ColorJitter." in text
    assert torch.equal(torch.get_rng_state(), before)


STEPS = st.lists(st.tuples(st.sampled_from("crhv"), *[st.integers(0, 999)] * 4), max_size=4)


@given(st.integers(1, 90), st.integers(1, 90), STEPS, st.sampled_from([1, 2, 3]))
def test_any_steps_on_the_harshest_image_give_pillows_pixels(height, width, steps, filter):
    pixels = np.random.default_rng(0).integers(0, 2, (height, width, 3), np.uint8) * 255
    image, picture = Image.fromarray(pixels), Picture(Decoded(pixels), height, width)
    for kind, a, b, c, d in steps:
        if kind == "c":
            top, left = a % image.height, b % image.width
            tall, wide = 1 + c % (image.height - top), 1 + d % (image.width - left)
            image = image.crop((left, top, left + wide, top + tall))
            picture = picture.cropped(top, left, tall, wide)
        elif kind == "r":
            image = image.resize((8 + a % 90, 8 + b % 90), filter)
            picture = picture.resized(image.height, image.width, Image.Resampling(filter))
        else:
            image = ImageOps.mirror(image) if kind == "h" else ImageOps.flip(image)
            picture = picture.mirrored() if kind == "h" else picture.upside_down()
    out = np.empty((3, image.height, image.width), np.uint8)
    compose.Tone().write(picture, out)
    assert np.abs(out.transpose(1, 2, 0).astype(int) - image).mean() <= 0.5
    assert np.abs(np.asarray(picture.by_pillow()).astype(int) - image).mean() <= 0.01
