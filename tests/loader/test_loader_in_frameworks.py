"""Frameworks that rebuild `fb.DataLoader` keep its class, its cache and PyTorch's order."""

import runpy
import subprocess
from itertools import islice

import pytest
import pytorch_lightning as lightning
import torch
import transformers
from accelerate import skip_first_batches
from accelerate.data_loader import prepare_data_loader
from torch.utils import data

import feedbench as fb
from feedbench.loader import in_accelerate

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = data.TensorDataset(torch.ones(12, 1), torch.arange(12))


class Listed(data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def ids(batches):
    return [indices.tolist() for _, indices in batches]


def is_fast(loader, kind=fb.DataLoader):
    return isinstance(loader, kind) and loader.cache and "gather" in loader.ways


@pytest.mark.parametrize("made", ["before fit", "in the hook", "in the hook that imports it"])
def test_lightning_gives_it_a_distributed_sampler(made, monkeypatch):
    seen, kinds = [], [fb.DataLoader]
    monkeypatch.setattr(in_accelerate, "install", lambda _: None)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def train_dataloader(self):
            if "imports" in made:  # Lightning watches only the classes that exist before the hook
                kinds.append(runpy.run_module(fb.DataLoader.__module__)["DataLoader"])
            return kinds[-1](ROWS, 4, shuffle=True, drop_last=True, cache=True)

        def training_step(self, batch):
            seen.extend(batch[1].tolist())
            return self.layer(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class SecondOfTwo(lightning.strategies.SingleDeviceStrategy):
        is_distributed = True

    class Trainer(lightning.Trainer):
        distributed_sampler_kwargs = {"num_replicas": 2, "rank": 1, "seed": 0}  # noqa: RUF012

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer, model = Trainer(strategy=SecondOfTwo(), max_epochs=2, **quiet), Model()
    trainer.fit(model, None if "hook" in made else model.train_dataloader())
    assert is_fast(trainer.train_dataloader, kinds[-1])
    sampler = data.DistributedSampler(ROWS, 2, 1)
    assert seen == [at for n in range(2) for at in sampler.set_epoch(n) or list(sampler)[:4]]


@pytest.mark.parametrize("options", [{}, {"num_processes": 2, "process_index": 1}])
def test_accelerate_prepares_it_and_skips_its_first_batches(options):
    def run(loader):
        torch.manual_seed(0)
        prepared = prepare_data_loader(loader, **options)
        made = [prepared, skip_first_batches(prepared, 1), skip_first_batches(loader, 2)]
        return made, [ids(each) for each in made]

    made, order = run(fb.DataLoader(ROWS, 2, True, cache=True))
    stock, expected = run(data.DataLoader(ROWS, 2, True))
    assert order == expected and all(map(is_fast, made))
    assert not any(isinstance(each, fb.DataLoader) for each in stock)


@pytest.mark.parametrize("workers", [0, 1])
def test_accelerates_stateful_loader_resumes_from_the_stock_ones_checkpoint(workers):
    def prepared(kind, **keywords):
        torch.manual_seed(0)
        loader = kind(ROWS, 2, True, num_workers=workers, **keywords)
        return prepare_data_loader(loader, use_stateful_dataloader=True)

    def rest(one, other):
        first = ids(islice(one, 2))
        other.load_state_dict(one.state_dict())
        return first + ids(other)

    expected = rest(prepared(data.DataLoader), prepared(data.DataLoader))
    ours = [prepared(fb.DataLoader, cache=True) for _ in range(2)]
    assert rest(*ours) == expected == rest(prepared(data.DataLoader), ours[0])
    assert all(map(is_fast, ours))


@pytest.mark.parametrize("stateful", [False, True])
def test_a_prepared_loaders_lasting_worker_uses_the_cache(stateful):
    rows = [(f"row {at}", at) for at in range(12)]
    loader = fb.DataLoader(Listed(rows), 4, num_workers=1, persistent_workers=True, cache=True)
    prepared = prepare_data_loader(loader, use_stateful_dataloader=stateful)
    assert ids(prepared) == ids(data.DataLoader(rows, 4))
    assert prepared._plan.keeper._terms.entry.samples.stat().st_size > 0


def test_accelerate_may_be_imported_after_the_loader_is_made(warm_python):
    script = """if True:
        import feedbench as fb, sys, torch
        loader = fb.DataLoader(torch.ones(8), 4, cache=True)
        assert "accelerate" not in sys.modules
        from accelerate import Accelerator
        prepared = Accelerator(cpu=True).prepare(loader)
        assert len(list(prepared)) == 2 and prepared.cache and prepared.ways == ("gather",)
    """
    subprocess.run([*warm_python("torch"), "-c", script], check=True, timeout=200)


def test_transformers_trainer_trains_on_it_and_resumes(tmp_path):
    class Model(torch.nn.Linear):
        def forward(self, x, index):
            seen.append(index.tolist())
            return {"loss": super().forward(x).sum()}

    class Rows(data.Dataset):
        x, index = ROWS.tensors

        def __len__(self):
            return len(self.x)

        def __getitem__(self, at):
            return {"x": self.x[at], "index": self.index[at]}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            self.loader = self.accelerator.prepare(fb.DataLoader(Rows(), 4, cache=True))
            return self.loader

    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True}
    settings = transformers.TrainingArguments(tmp_path, max_steps=3, save_steps=1, **quiet)
    trainer, seen = Trainer(Model(1, 1), settings), []
    trainer.train()
    assert seen == ids(data.DataLoader(ROWS, 4)) and is_fast(trainer.loader)
    Trainer(Model(1, 1), settings).train(str(tmp_path / "checkpoint-1"))
    assert seen[3:] == seen[1:3]
