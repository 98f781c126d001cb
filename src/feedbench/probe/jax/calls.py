"""Tells of the calls to JAX that train or evaluate a model: jitted ones, and eager gradients.

It wraps `__call__` on the type of jitted functions. So each of them stays the object that it was,
with its fast path, and those that are older than the profile are seen too. What a function does is
read on JAX's slow path, which its first call takes.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import time
import weakref
from types import FrameType
from typing import Any, Hashable

from .. import places
from ..compiles import CompileCounter
from ..hook import Hook, hide_frame
from ..loader import PAUSE_FROM_S
from ..model.loop import BACKWARD, FORWARD, UPDATE
from ..objects import ByIdentity
from ..recorder import Recorder
from .compiles import Recompiles
from .outputs import Outputs
from .programs import Program, Shape

_OF_THE_SCRIPT = ("jax._src.pmap", "jax._src.tree_util", "jax.tree_util")  # though named as JAX's
_USES_KEPT, _MODELS_KEPT = 64, 16
_HAS_VECTORCALL, _FLAGS_AT = 1 << 11, 21  # the flag, and the word of a type object that has it


class _Jitted:
    """What is known of one of the script's functions, however often that is given to `jit`."""

    def __init__(self) -> None:
        # By use: the calling line and its flags, since `train=False` makes another program.
        self.programs: dict[Hashable, Program] = {}
        self.latest: Program | None = None
        self.counter: CompileCounter | None = None
        self.outputs, self.has_trained = Outputs(), False


class _Call:
    jitted: _Jitted
    function: Any
    arguments: tuple[Any, ...]
    caller: FrameType
    use: tuple[Hashable, ...]
    program: Program | None = None
    is_model = entered = is_new = was_compiled = False


class _Thread(threading.local):
    call: _Call | None = None


class _Calls:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook, self._thread = recorder, hook, _Thread()
        self._is_eager = sys.modules["jax._src.core"].trace_state_clean
        self._recompiles = Recompiles(recorder, hook)
        # A _Jitted for each Python function. JAX's own operations have None.
        self._known = ByIdentity()
        self._programs: Any = weakref.WeakKeyDictionary()  # by jaxpr, or by what was lowered
        self._weights: set[frozenset[Shape]] = set()
        self._gradients, self._left = Outputs(), 0.0
        self._pending = [self._gradients] * 2  # of the latest calls that evaluated, and trained

    def install(self) -> None:
        hook, modules = self._hook, sys.modules
        for name in ("traceback_util", "source_info_util"):  # so JAX's messages skip these frames
            modules[f"jax._src.{name}"].register_exclusion(places.PROBE)
        hook.observe(modules["jax._src.pjit"], "_run_python_pjit", self._traced, self._compiled)
        api, stages = modules["jax._src.api"], modules["jax._src.stages"]
        jitted = type(api.jit(lambda: None))
        for kind in (jitted, stages.Compiled):
            hook.replace(kind, "__call__", self._watched(kind.__call__))
        _heed_call(jitted)
        hook.observe(stages.Traced, "lower", lambda traced, *_, **__: traced.jaxpr, self._lowered)
        hook.observe(stages.Lowered, "compile", lambda lowered, *_, **__: lowered, self._built)
        hook.observe(api, "vjp", self._forward, lambda *_: self._recorder.loop.leave())
        hook.observe(api.VJP, "__call__", self._backward, self._differentiated)

    # Jitted calls.

    def _watched(self, original: Any) -> Any:
        hook, known = self._hook, self._known.by_id

        # It runs for every operation of jax.numpy, so it does without Hook.observe's calls.
        @functools.wraps(original)
        def __call__(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = None
            try:
                if known.get(id(getattr(function, "_fun", function)), True) is None:
                    return original(function, *args, **kwargs)
                call = hook.call(self._begin, function, args, kwargs)
                result = original(function, *args, **kwargs)
            except BaseException as error:
                if call:
                    hook.call(self._end, call, None, False)
                hide_frame(error)
                raise
            if call:
                hook.call(self._end, call, result, True)
            return result

        return __call__

    def _remember(self, python: Any, jitted: _Jitted | None) -> _Jitted | None:
        try:
            self._known.put(python, jitted)
        except TypeError:
            return None
        return jitted

    def _meet(self, function: Any, python: Any) -> _Jitted | None:
        module = str(getattr(function, "__module__", ""))
        if module == "jax._src.stages":
            self._recorder.not_checked("a JAX function that was compiled before the profile began")
        is_operation = module.startswith(("jax.", "jaxlib.")) and module not in _OF_THE_SCRIPT
        return self._remember(python, None if is_operation else _Jitted())

    # These three run at every step with cold caches, so they call few functions.

    def _begin(self, function: Any, args: Any, kwargs: Any) -> _Call | None:
        python = getattr(function, "_fun", function)
        jitted = self._known.by_id.get(id(python)) or self._meet(function, python)
        if jitted is None or not self._is_eager():
            return None
        call = self._thread.call = _Call()
        call.jitted, call.function, call.caller = jitted, python, places.caller_of(sys._getframe(3))
        call.arguments = (*args, *kwargs.values()) if kwargs else args
        call.use = id(call.caller.f_code), call.caller.f_lasti
        for each in call.arguments:
            if type(each) is bool or type(each) is str:
                call.use += (each,)
        program = jitted.programs.get(call.use)
        if program is None and (python is function or len(jitted.programs) >= _USES_KEPT):
            program = jitted.latest
        if program:
            self._enter(call, program)
        elif python is not function and function._cache_size():
            function._clear_cache()  # only the fast path's: nothing is traced or compiled again
        return call

    def _enter(self, call: _Call, program: Program) -> None:
        recorder, loop, outputs = self._recorder, self._recorder.loop, call.jitted.outputs
        call.program, call.is_model = program, program.trains or program.is_model(self._weights)
        is_heeded = call.is_model and not (call.entered or loop.inside or loop.rests.left)
        if not is_heeded or not recorder.may_step():
            return
        may_be_new = outputs.is_learning or time.monotonic() - self._left > PAUSE_FROM_S
        if may_be_new and program.trains and outputs.starts_afresh(call.arguments):
            loop.sets_up()
        self._thread.call = None  # in case a limit ends the call here
        if loop.enter(call.caller, program.trains, ()):
            loop.describe(call.caller)
        self._thread.call, call.entered = call, True

    def _end(self, call: _Call, result: Any, has_run: bool) -> None:
        recorder, jitted, program = self._recorder, call.jitted, call.program
        self._thread.call = None
        if jitted.counter and not call.was_compiled:
            jitted.counter.facts["calls"] += 1
        trains = False
        if has_run and program and call.is_model:
            trains = program.trains
            if trains and (call.entered or not recorder.in_training_thread or recorder.may_step()):
                recorder.trained()
            if trains or not jitted.has_trained:
                jitted.has_trained, self._pending[trains] = trains, jitted.outputs
                jitted.outputs.returned(result, program.weights)
        if call.entered:
            recorder.loop.is_device_busy, self._left = self._is_busy, time.monotonic()
            recorder.loop.leave(UPDATE if trains else FORWARD)

    # The slow path, which traces and compiles.

    def _program(self, jaxpr: Any) -> Program:
        program: Program | None = self._programs.get(jaxpr)
        if program is None:
            program = self._programs[jaxpr] = Program(jaxpr)
            if program.weights and len(self._weights) < _MODELS_KEPT:
                self._weights.add(program.weights)
        return program

    def _traced(self, traced: Any, _: Any, function: Any, *__: Any, **___: Any) -> Any:
        if not self._is_eager():
            return None
        call, jaxpr = self._thread.call, traced.params["jaxpr"]
        if call is None or call.function is not function:
            return None, function, jaxpr
        jitted = call.jitted
        jitted.latest = self._program(jaxpr)
        if call.use in jitted.programs or len(jitted.programs) < _USES_KEPT:
            jitted.programs[call.use] = jitted.latest
        call.is_new = jitted.has_trained and jitted.outputs.starts_afresh(call.arguments)
        if jitted.counter is None:
            jitted.counter, call.is_new = self._recompiles.counter(function), True
        self._enter(call, jitted.latest)
        return call, function, jaxpr

    def _compiled(self, state: Any, *_: Any) -> None:
        call, function, jaxpr = state
        if call:
            counter = call.jitted.counter
            call.was_compiled = self._recompiles.count(function, jaxpr, counter, call.is_new)
        else:
            self._recompiles.count(function, jaxpr, None, False)

    def _lowered(self, jaxpr: Any, lowered: Any, error: BaseException | None) -> None:
        if error is None:
            self._programs[lowered] = self._program(jaxpr)

    def _built(self, lowered: Any, compiled: Any, error: BaseException | None) -> None:
        if error is None and lowered in self._programs:
            jitted = _Jitted()
            jitted.latest = self._programs[lowered]
            self._remember(compiled, jitted)

    # Gradients that are taken outside any jitted function.

    def _forward(self, *_: Any, **__: Any) -> bool | None:
        loop = self._recorder.loop
        if loop.inside or not self._is_eager() or not self._recorder.may_step():
            return None
        if loop.enter(caller := places.caller_of(sys._getframe()), True, ()):
            loop.describe(caller)
        return True

    def _backward(self, *_: Any, **__: Any) -> bool | None:
        recorder = self._recorder
        if not self._is_eager() or (recorder.in_training_thread and not recorder.may_step()):
            return None
        was_inside = recorder.loop.inside
        recorder.trained(BACKWARD)
        return (recorder.in_training_thread and not was_inside) or None

    def _differentiated(self, _: Any, gradients: Any, __: Any) -> None:
        self._gradients.returned(gradients, ())
        self._pending[True], self._recorder.loop.is_device_busy = self._gradients, self._is_busy
        self._recorder.loop.leave(BACKWARD)

    def _is_busy(self) -> bool:
        return any(each.are_pending() for each in self._pending)


def install(recorder: Recorder, hook: Hook) -> None:
    _Calls(recorder, hook).install()


def _heed_call(kind: type) -> None:
    """Makes Python use a native type's new `__call__`. From 3.12 on it clears this flag itself."""
    if kind.__flags__ & _HAS_VECTORCALL:
        flags = ctypes.c_ulong.from_address(id(kind) + _FLAGS_AT * ctypes.sizeof(ctypes.c_void_p))
        if flags.value != kind.__flags__:
            raise RuntimeError("this Python lays its types out in an unknown way")
        flags.value &= ~_HAS_VECTORCALL
