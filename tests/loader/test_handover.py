import os
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from feedbench.loader.handover import Inbox, Segments


@pytest.fixture(params=["with an inbox", "with none"])
def segments(request):
    inbox = Inbox()
    yield Segments(inbox.name if request.param == "with an inbox" else None)


def sent(segments, value):
    """Fills a batch as a worker does, and returns where it lay and what arrives."""
    batch = torch.from_numpy(segments.lend(4000)).view(torch.float32).view(10, 100).fill_(value)
    packed = segments.packed({"x": batch, "y": torch.arange(10)})
    return batch.data_ptr(), ForkingPickler.loads(ForkingPickler.dumps(packed))


def test_memory_is_used_again_only_once_no_view_of_its_batch_is_left(segments):
    place, batch = sent(segments, 1)
    row = batch["x"][3].numpy()
    assert batch["y"].tolist() == list(range(10))
    del batch
    assert (other := sent(segments, 2))[0] != place and (row == 1).all()
    del row
    assert sent(segments, 3)[0] == place and (other[1]["x"] == 2).all()


def test_a_batch_can_be_detached_in_place(segments):
    assert sent(segments, 1)[1]["x"].detach_().sum() == 1000


def test_no_segment_is_kept_if_it_would_be_a_file_that_outlasts_the_worker(monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "get_sharing_strategy", lambda: "file_system")
    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", None)
    assert len(Segments(None).lend(4000)) == 4000


def test_any_number_of_batches_can_be_kept(segments):
    batches = [sent(segments, value)[1]["x"] for value in range(40)]
    assert [each.unique().item() for each in batches] == list(range(40))


def test_a_batch_that_a_forked_process_has_is_not_overwritten(segments):
    wait, go = os.pipe()
    _, batch = sent(segments, 1)
    values = batch["x"].numpy()
    if not (child := os.fork()):
        os.read(wait, 1)
        os._exit(int(values.max()))
    del batch, values
    sent(segments, 2)
    os.write(go, b"x")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def test_an_inbox_keeps_only_the_segments_that_the_worker_has():
    inbox = Inbox()
    segments = Segments(inbox.name)
    kept = [sent(segments, value) for value in range(40)]
    assert len(inbox.segments[os.getpid()]) == len(segments._segments) < len(kept)
