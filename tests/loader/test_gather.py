import random

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset, random_split

import feedbench as fb
from feedbench.loader.sameness import require_same

X, Y = torch.arange(70 * 7.0).view(70, 7), torch.arange(70)
GLOBAL = X.numpy().astype(np.float64)


def dataset(getitem, **attributes):
    values = {"x": X.clone(), "y": Y, "array": GLOBAL, "transform": None, **attributes}
    made = type("Rows", (), {"__getitem__": getitem, "__len__": lambda self: 70})()
    vars(made).update(values)
    return made


def with_a_transform(self, index):
    row = self.x[index]
    if self.transform is not None:
        row = self.transform(row)
    return row, self.y[index]


def in_place(self, index):
    row = self.x[index]
    row /= 2
    return row


def counting(self, index):
    self.y = self.y + 1
    return self.y[index]


GATHERED = {
    "TensorDataset": lambda: TensorDataset(X, Y),
    "a tensor": lambda: X,
    "an array": lambda: GLOBAL,
    "transposed": lambda: TensorDataset(X.T.contiguous().T),
    "a split": lambda: random_split(
        TensorDataset(X, Y), [50, 20], torch.Generator().manual_seed(1)
    )[0],
    "nested subsets": lambda: Subset(Subset(X, torch.arange(69, 0, -1)), np.arange(0, 60, 2)),
    "a dict": lambda: dataset(lambda self, i: {"x": self.array[i], "y": self.y[i], "id": i}),
    "converted": lambda: dataset(
        lambda self, i: torch.tensor(self.array[i], dtype=torch.float32) / 255
    ),
    "columns": lambda: dataset(
        lambda self, i: {k: v[i] for k, v in self.columns.items()}, columns={"a": X, "b": Y}
    ),
    "a global": lambda: dataset(lambda self, i: (GLOBAL[i] - self.mean, i), mean=GLOBAL.mean(0)),
    "no transform": lambda: dataset(with_a_transform),
}
NOT_GATHERED = {
    "a transform": lambda: dataset(with_a_transform, transform=lambda row: row.flip(0)),
    "a rare draw": lambda: dataset(lambda self, i: self.x[i] * (random.random() > 0.01)),
    "noise": lambda: dataset(lambda self, i: self.x[i] + torch.rand(7)),
    "a reduction": lambda: dataset(lambda self, i: self.x[i] / self.x[i].max()),
    "a part of a row": lambda: dataset(lambda self, i: self.x[i][:3]),
    "a weight for each row": lambda: dataset(lambda self, i: self.x[i] * self.y[i]),
    "a constant": lambda: dataset(lambda self, i: (self.x[i], self.x[0])),
    "a branch": lambda: dataset(lambda self, i: self.x[i] if i < 69 else -self.x[i]),
    "a window": lambda: dataset(lambda self, i: self.y[i % 9 : i % 9 + 7]),
    "columns first": lambda: dataset(lambda self, i: self.x[:7, i % 7]),
    "a list": lambda: dataset(lambda self, i: self.names[i], names=list(map(str, range(70)))),
    "texts": lambda: dataset(lambda self, i: self.names[i], names=np.array(["a", "b"] * 35)),
    "a label in a list": lambda: dataset(lambda self, i: torch.tensor([self.array[i]])),
    "a method named as an attribute": lambda: dataset(
        lambda self, i: self.x[i] / self.x[i].max(),
        x=torch.ones(70, 7).index_fill(0, Y[5], 2),
        max=1,
    ),
    "mirrored blanks": lambda: dataset(
        lambda self, i: self.array[i][::-1].copy(), array=GLOBAL * (Y == 5).numpy()[:, None]
    ),
    "in place": lambda: dataset(in_place),
    "counting": lambda: dataset(counting),
}


def epochs(kind, data, **arguments):
    torch.manual_seed(0), random.seed(0)
    loader = kind(data, 7, shuffle=True, **arguments)
    return [batch for _ in range(2) for batch in loader], loader


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize("name", GATHERED | NOT_GATHERED)
def test_the_batches_are_exactly_the_stock_loaders(name):
    make = (GATHERED | NOT_GATHERED)[name]
    made, loader = epochs(fb.DataLoader, make())
    require_same(made, epochs(torch.utils.data.DataLoader, make())[0])
    assert ("gather" in loader.ways) == (name in GATHERED)


def test_each_array_is_indexed_once_for_a_batch():
    class Counting(torch.overrides.TorchFunctionMode):
        calls = 0

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            self.calls += function is torch.Tensor.__getitem__
            return function(*arguments, **keywords or {})

    batches = iter(fb.DataLoader(TensorDataset(X, Y), 35))
    with Counting() as counter:
        next(batches)
    assert counter.calls == 2


def test_a_transform_that_is_set_during_a_pass_gets_single_samples():
    batches = iter(fb.DataLoader(data := dataset(with_a_transform), 7))
    next(batches)
    data.transform = lambda row: row.flip(0)
    assert torch.equal(next(batches)[0], X[7:14].flip(1))


def test_a_flag_that_is_set_during_a_pass_is_checked_anew():
    data = dataset(
        lambda self, i: self.x[i] - self.x[i][0] if self.on["a"] else self.x[i], on={"a": 0}
    )
    batches = iter(fb.DataLoader(data, 7))
    next(batches)
    data.on["a"] = 1
    assert torch.equal(next(batches), X[7:14] - X[7:14, :1])


def test_an_input_that_is_also_the_target_can_be_changed_alone():
    loader = fb.DataLoader(dataset(lambda self, i: (row := self.x[i], row.float())), 70)
    [(noisy, target)] = loader
    noisy += 1
    assert torch.equal(target, X) and loader.ways == ("gather",)


def test_changing_a_batch_leaves_the_dataset():
    for (rows,) in fb.DataLoader(data := TensorDataset(X.clone()), 70):
        rows.zero_()
    assert torch.equal(data.tensors[0], X)


def test_a_bad_index_raises_the_datasets_own_error():
    with pytest.raises(IndexError, match="index 70 is out of bounds"):
        list(fb.DataLoader(TensorDataset(X), batch_sampler=[[0, 70]]))


@pytest.mark.parametrize("arguments", [{}, {"persistent_workers": True}, {"timeout": 60}])
def test_two_loaders_with_workers_keep_the_stock_order(arguments):
    def pairs(kind):
        torch.manual_seed(0)
        one, other = (kind(Y, 35, True, num_workers=1, **arguments) for _ in range(2))
        return [pair for _ in range(2) for pair in zip(one, other, strict=True)]

    require_same(pairs(fb.DataLoader), pairs(torch.utils.data.DataLoader))


def test_explain_says_why_a_collate_fn_stops_the_gather():
    loader = fb.DataLoader(TensorDataset(X), 7, collate_fn=list)
    assert "collate_fn needs each sample" in " ".join(loader.explain().split())
    assert len(next(iter(loader))) == 7
