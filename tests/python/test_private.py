"""The private parts of PyTorch that the adapter leans on. A new release may move them."""

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.fx.experimental.proxy_tensor import make_fx

from numprobe.torch import private


class Spy(private.PassiveMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append((func, private.next_sequence() - 1, private.current_node()))
        return func(*args, **(kwargs or {}))


def test_a_node_has_the_sequence_number_that_its_forward_operator_saw():
    x = torch.ones(2, requires_grad=True)
    x.grad = torch.ones(2)
    with Spy() as spy:
        x.sin().sum().backward()
    seen = {func: (sequence, node) for func, sequence, node in spy.seen}
    aten = torch.ops.aten
    assert private.sequence_of(seen[aten.cos.default][1]) == seen[aten.sin.default][0]
    assert private.accumulated_leaf(seen[aten.add_.Tensor][1]) is x
    assert private.accumulated_leaf(seen[aten.cos.default][1]) is None


def test_a_mode_can_join_and_leave_below_another():
    lower, upper = Spy(), Spy()
    with upper:
        lower.enter(0)
        assert private.user_modes() == [lower, upper]
        with private.unobserved():
            torch.ones(1)
        lower.leave()
        assert private.user_modes() == [upper]
    assert upper.seen == []


def test_overrides_can_be_switched_off():
    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *args, **kwargs):
            raise AssertionError

    tensor = torch.ones(2).as_subclass(Loud)
    with private.without_overrides():
        assert tensor.shape == (2,)


def test_a_signature_tells_defaults_and_writes():
    signature = private.signature_of(torch.ops.aten.add_.Tensor)
    assert (signature.namespace, signature.name, signature.returns_arguments) == (
        "aten",
        "add_",
        True,
    )
    assert [parameter[:5] for parameter in signature.parameters] == [
        ("self", None, True, True, False),
        ("other", None, True, False, False),
        ("alpha", 1, False, False, True),
    ]
    assert signature.function(torch.ones(1), 2).item() == 3
    assert private.signature_of(torch.ops.higher_order.cond) is None


def test_every_backward_pass_goes_through_the_engine_patch():
    passes = []
    patch = private.patch_engine(lambda run: lambda *a, **k: passes.append(k) or run(*a, **k))
    x = torch.ones(1, requires_grad=True)
    patch.install()
    (x * 2).backward()
    torch.autograd.grad(x * 2, x)
    patch.remove()
    assert [options["accumulate_grad"] for options in passes] == [True, False]


def test_an_uncompiled_function_is_not_compiled():
    graphs = []
    function = private.uncompiled(lambda x: x.sin() + 1)
    torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(torch.ones(1))
    assert graphs == []


def test_tracing_and_wrapped_tensors_are_told_apart():
    answers = []
    make_fx(lambda x: answers.append(private.is_tracing()) or x, tracing_mode="fake")(torch.ones(1))
    torch.vmap(lambda x: answers.append(private.has_plain_memory(x)) or x)(torch.ones(1, 1))
    assert answers == [True, False]
    assert not private.is_tracing()
    assert private.has_plain_memory(torch.ones(1))


def test_wrappers_and_state_are_where_the_adapter_looks():
    layer = torch.nn.BatchNorm1d(2, affine=False)
    for wrapper in (torch.compile(layer), checkpoint_wrapper(layer)):
        assert next(wrapper.named_children())[0] in private.WRAPPED_MODULE_NAMES
    assert next(private.own_state(layer))[:2] == (False, "running_mean")
    result = torch.ones(1)
    assert private.awaits_collective(AsyncCollectiveTensor)
    assert private.collective_result(AsyncCollectiveTensor(result)) is result
