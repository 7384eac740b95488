"""Every private name of Dynamo, AOTAutograd and Inductor that numprobe relies on.

test_compiled.py and test_compiled_check.py test them. Importing the compiler takes seconds, and
most programs never do, so nothing here imports it before it is needed.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import itertools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from numprobe.patch import Patch
from numprobe.torch.versions import VERSION

_torch: Any = torch
_Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]

GRAPHS_MODULE = f"torch._inductor.{'output_code' if VERSION >= (2, 6) else 'codecache'}"
COMPILER_MODULE = "torch._inductor.compile_fx"
FRAMES_MODULE = "torch._dynamo.convert_frame"


def patch_graphs(wrap: _Wrap) -> Patch:
    """A patch of the call of every graph that Inductor compiled."""
    return Patch(sys.modules[GRAPHS_MODULE].CompiledFxGraph, "__call__", wrap)


def patch_backend(wrap: _Wrap) -> Patch:
    """A patch of ``(backend, Dynamo's graph, its inputs)``, which returns what to call."""
    return Patch(_torch._TorchCompileInductorWrapper, "__call__", wrap)


def patch_compiler(wrap: _Wrap) -> Patch:
    """A patch of ``(ATen graph, its inputs, **settings)``, for forward and backward graphs."""
    return Patch(sys.modules[COMPILER_MODULE], "_compile_fx_inner", wrap)


def patch_frames(wrap: _Wrap) -> Patch:
    """A patch of what Dynamo calls for a frame that it has not compiled yet."""
    return Patch(sys.modules[FRAMES_MODULE].CatchErrorsWrapper, "__call__", wrap)


def mutated_inputs(graph: Any) -> list[int]:
    return sorted(graph.mutated_input_idxs)


def count_of_results() -> int | None:
    """How many outputs of the forward graph that is being called are not saved for backward."""
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), 16):
        if frame.f_code.co_name == "forward" and frame.f_code.co_varnames[:1] == ("ctx",):
            function = getattr(frame.f_locals["ctx"], "_forward_cls", None)
            return getattr(getattr(function, "metadata", None), "num_forward_returns", None)
        if frame.f_code.co_name == "forward":
            break
    return None


def traced_modules() -> list[nn.Module]:
    """Those that Dynamo has met in the frame that it is compiling."""
    tracer = _torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    return [one for one in tracer.output.side_effects.keepalive if isinstance(one, nn.Module)]


def forget_compiled_code() -> None:
    """Unlike ``torch.compiler.reset`` it keeps which sizes vary, so the same graphs come back."""
    if (frames := sys.modules.get(FRAMES_MODULE)) is not None:
        with frames.compile_lock:
            for known in frames.input_codes.seen:
                if (code := known()) is not None:
                    _torch._C._dynamo.eval_frame.reset_code(code)


def without_autograd_cache() -> contextlib.AbstractContextManager[Any]:
    """A hit in that cache gives compiled code without its graphs."""
    config = importlib.import_module("torch._functorch.config")
    return config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False)  # type: ignore[no-any-return]


def copy_of(module: fx.GraphModule) -> fx.GraphModule:
    """It shares the tensors and subgraphs. The compiler changes the graph that it is given."""
    twin = fx.GraphModule(module, copy.deepcopy(module.graph))
    twin.meta = dict(module.meta)
    if hasattr(module, "shape_env"):
        twin.shape_env = module.shape_env
    return twin


def drop_examples(module: fx.GraphModule) -> None:
    """Free a copy of Dynamo's graph from the inputs and sizes that it was traced with."""
    for node in module.graph.nodes:
        for key in ("grapharg", "example_value", "unbacked_bindings"):
            node.meta.pop(key, None)


def visible_outputs(module: fx.GraphModule) -> list[fx.Node]:
    """The outputs of a forward graph, without those that are only saved for backward."""
    output = next(iter(reversed(module.graph.nodes)))
    positions = output.meta.get("user_visible_output_idxs") or range(len(output.args[0]))
    return [output.args[0][position] for position in positions]


def gradient_inputs(module: fx.GraphModule) -> list[fx.Node]:
    return [n for n in module.graph.nodes if n.op == "placeholder" and "tangents" in n.name]


def donated_inputs() -> list[int]:
    """Those that the backward graph that is being compiled may use as its own memory."""
    return [*(_torch._inductor.utils.get_donated_idxs() or ())]


def uses_cuda_graphs(settings: Mapping[str, Any]) -> bool:
    return bool(settings.get("cudagraphs"))


def compile_aside(
    compiler: Callable[..., Any], module: fx.GraphModule, *args: Any, **settings: Any
) -> Any:
    """Compile one more graph, of which AOTAutograd is to know nothing."""
    context = _torch._guards.TracingContext.try_get()
    strides = context and context.output_strides
    try:
        if context is not None:
            context.output_strides = None
        plain = {"cudagraphs": _torch._inductor.utils.BoxedBool(False)}
        return compiler(module, *args, **(settings | plain))
    finally:
        if context is not None:
            context.output_strides = strides


def is_compiled_graph(value: object) -> bool:
    return isinstance(value, sys.modules[GRAPHS_MODULE].CompiledFxGraph)


def is_operator(target: object) -> bool:
    return isinstance(target, _torch._ops.OpOverload)


def has_effects(target: object) -> bool:
    """Whether running it twice shows: it talks to other ranks, or prints."""
    name = str(getattr(target, "namespace", "")) + str(getattr(target, "__name__", ""))
    return any(word in name for word in ("c10d", "_dtensor", "symm_mem", "with_effects"))


def writes_arguments(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


class Lowered(NamedTuple):
    #: Of functional ATen operators. Only its last nodes write, by ``copy_`` into inputs.
    module: fx.GraphModule
    #: How many of its outputs are results. The others are the gradients of its inputs.
    results: int | None


class _Done(BaseException):
    """Ends AOTAutograd once it has a graph."""


def lower(module: fx.GraphModule, inputs: Sequence[Any]) -> Lowered:
    """Forward and backward as eager code runs them, with Inductor's order of inputs and outputs."""

    def take(graph: fx.GraphModule, *_: Any, **settings: Any) -> None:
        raise _Done(Lowered(graph, settings.get("num_fwd_outputs")))

    autograd = importlib.import_module("torch._functorch.aot_autograd")
    try:
        with without_autograd_cache():
            autograd.aot_module_simplified(
                module, inputs, take, partition_fn=take, keep_inference_input_mutations=True
            )
    except _Done as done:
        return done.args[0]  # type: ignore[no-any-return]
    raise ValueError("AOTAutograd made no graph")


#: Inductor's caches do not notice that a lowering or a decomposition has changed.
UNCACHED = {"fx_graph_cache": False, "fx_graph_remote_cache": False}


def compile_afresh(
    module: fx.GraphModule, inputs: Sequence[torch.Tensor], options: Mapping[str, object]
) -> Callable[..., Any]:
    inductor = importlib.import_module("torch._inductor")
    with without_autograd_cache():
        return inductor.compile(module, [*inputs], {**options, **UNCACHED})  # type: ignore[no-any-return]
