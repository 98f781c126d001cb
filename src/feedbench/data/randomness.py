"""Detects a user's code that draws random numbers, or seeds a generator that threads share."""

import pickle
import random
import re
import sys
from collections.abc import Callable

import numpy as np

from feedbench.data.reach import Reach
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError

REHEARSALS, REHEARSAL_S = 4, 2.0  # the most passes, and their time, before a cache is filled
RANDOM_NAMES = re.compile(
    r"(?<![a-z])rand|urandom|rng|shuffle|choice|uuid|secrets|dropout|bernoulli|multinomial"
    r"|\.(normal_?|uniform_?|sample|generator)$",
    re.IGNORECASE,
)
_SEEDS = re.compile(
    r"(?!self\.)((\w+\.)?random\.(set_|manual_)?seed|torch\.(cuda\.)?manual_seed(_all)?"
    r"|(\w+\.)+(seed_everything|set_random_seed))"
)
_MOST_REPEATS = 8  # enough that a coin toss shows
_MOST_CLEARED = 64  # samples that are repeated so often in vain; once will do for the others


def may_draw(reach: Reach) -> bool:
    """Returns whether the code names anything random.

    That is only a reason to look closer: code may draw from a seed that its sample decides.
    """
    return any(map(RANDOM_NAMES.search, reach.names))


def if_repeatable(make: Callable[[], Array], suspect: bool, cleared: list[None]) -> Array | None:
    """Returns what `make` gives, or None if it is seen to give something else another time.

    It is made again only if it is `suspect`, or while the global generators move. Another thread
    may have moved them, so only a different array is proof. `cleared` grows with each false alarm.
    """
    before, made = global_states(), make()
    for repeat in range(_MOST_REPEATS if len(cleared) < _MOST_CLEARED else 1):
        before, earlier = global_states(), before
        if before == earlier and (repeat or not suspect):
            break
        if not np.array_equal(make(), made):
            return None
        if repeat == _MOST_REPEATS - 1:
            cleared.append(None)
    return made


def global_states() -> list[object]:
    states = [random.getstate(), pickle.dumps(np.random.get_state(legacy=False))]
    of_torch = getattr(sys.modules.get("torch"), "get_rng_state", None)
    return [*states, of_torch().numpy().tobytes() if of_torch else None]


def refuse_named_seeding(role: str, reach: Reach) -> None:
    """Raises an error if the code names a function that seeds a global generator."""
    if names := sorted(filter(_SEEDS.fullmatch, reach.names)):
        raise _seeding_error(role, f" with {names[0]}")


def refuse_seeding(role: str, call: Callable[[int], object]) -> None:
    """Raises an error if calling the code seeds a global generator, even inside a library.

    Nothing but seeding takes a generator back to a past state.
    """
    states = []
    for argument in (0, 1, 0):
        call(argument)
        states.append(global_states())
    if any(first == third != second for first, second, third in zip(*states, strict=True)):
        raise _seeding_error(role, "")


def _seeding_error(role: str, how: str) -> FeedbenchError:
    return FeedbenchError(
        f"`{role}` seeds a global random generator{how}. The loader's threads and the training "
        "loop share that one, and would get each other's draws. Draw from a generator of its "
        "own: augment's second argument, np.random.default_rng(seed) or torch.Generator()."
    )
