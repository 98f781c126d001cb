"""Reads a function's bytecode as steps, and finds those at which a change begins."""

import dis
import functools
import re
from types import CodeType
from typing import Any, NamedTuple

# The names of functions that may draw a random number, and of those that may change something.
DRAWS = re.compile(
    r"(.*_)?(rand.*|seed|rng_state|fork_rng|shuffle|choices?|r?sample|rvs|dropout.*)"
    r"|normal|poisson|bernoulli|multinomial|rrelu"
)
CHANGES = re.compile(
    r"(append|extend|pop|insort|heap|write|save|send|recv|execute|fetch|put|upload|truncate).*"
    r"|add|insert|remove|discard|clear|update|sort|reverse|rotate|move_to_end|fill|copyto|paste"
    r"|l?seek|acquire|dump|imwrite|tofile|rename|unlink|rmtree|move|copy2|copyfile|chdir|system"
    r"|run|call|check_call|Popen|urlretrieve|get_file|download_file|download_to_filename|exec"
    r"|set(default|attr|_.*)|delattr|__(set|del|i)(attr|item|add)__|.*into|[a-z0-9_]*[a-z0-9]_"
)
TARGET_DEPTH = {"ATTR": 1, "SUBSCR": 2, "SLICE": 3}  # on the stack, of what is changed
_OPENS = re.compile(r"open|File$")
_WRITING_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+b?")
_STORES = ("STORE_", "DELETE_")


class Step(NamedTuple):
    name: str
    value: Any
    effect: int  # on the depth of the stack
    changes: str  # ATTR, SUBSCR, SLICE, GLOBAL, DEREF or FILE, if a change begins here


class Code(NamedTuple):
    steps: dict[int, Step]  # by offset
    entered: set[str]  # the variables after `with ... as`, whose value the block holds too
    catches_all: bool  # with a bare `except`, or a `finally` that changes something


@functools.lru_cache(4096)
def read(code: CodeType) -> Code:
    every = list(dis.get_instructions(code))
    lines = {each.offset: each.positions and each.positions.lineno for each in every}
    stored = {(lines[s.offset], s.opname[6:], s.argval) for s in every if s.opname[:6] == "STORE_"}
    opens = [s.offset for s in every if s.opcode in dis.hasname and _OPENS.search(s.argval)]
    known, entered, catches_all = {}, set(), "BaseException" in code.co_names
    is_in_finally = False
    is_entering = False  # from Python 3.14 on, `with` takes several steps
    for each, after in zip(every, [*every[1:], every[-1]], strict=True):
        name, value, kind = each.opname, each.argval, each.opname.partition("_")[2]
        is_kept = kind in (*TARGET_DEPTH, "GLOBAL", "DEREF")
        # An update such as `self.count += 1` begins where it reads.
        is_stored = is_kept and (lines[each.offset], kind, value) in stored
        changes = kind if is_kept and (name.startswith(_STORES) or is_stored) else ""
        if name == "BINARY_SUBSCR" or (name == "BINARY_OP" and each.argrepr == "[]"):
            name, changes = "ITEM", ""
        elif name == "BINARY_OP" and each.argrepr.endswith("="):
            changes = "SUBSCR"  # whose target lies as deep
        elif name == after.opname == "COPY" and value == after.argval == 2:
            changes = "SUBSCR"
        elif (
            name == "LOAD_CONST" and opens and type(value) is str and _WRITING_MODE.fullmatch(value)
        ):
            changes = "FILE" if len(value) > 1 or each.offset > opens[0] else ""  # not a key
        effect = dis.stack_effect(each.opcode, each.arg, jump=False)
        known[each.offset] = Step(name, value, effect, changes)
        catches_all |= (name, after.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        if name in ("PUSH_EXC_INFO", "WITH_EXCEPT_START", "CHECK_EXC_MATCH", "RERAISE"):
            is_in_finally = name == "PUSH_EXC_INFO"
        elif is_in_finally:
            catches_all |= bool(changes or (type(value) is str and CHANGES.fullmatch(value)))
        is_entering = is_entering or (name == "LOAD_SPECIAL" and each.argrepr == "__enter__")
        if name == "BEFORE_WITH" or (is_entering and name == "CALL"):
            is_entering = False
            entered.add(after.argval[0] if type(after.argval) is tuple else after.argval)
    for each in reversed(every):  # a step with a long argument is announced at its prefix
        if each.opname == "EXTENDED_ARG":
            known[each.offset] = known.pop(each.offset + 2)
    return Code(known, entered, catches_all)
