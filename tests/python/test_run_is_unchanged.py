"""Recording changes no bit, and keeps no tensor alive."""

import contextlib
import copy
import os
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import numprobe
from command import calls_of, numprobe_command, shown
from toys import batch, loss_of, transformer


def same_bits(first, second):
    def bits(value):
        if not isinstance(value, torch.Tensor):
            return repr(value)
        dense = value.detach().to_dense().resolve_conj().resolve_neg()
        flat = dense.clone(memory_format=torch.contiguous_format).flatten()
        return dense.shape, flat.view(torch.uint8).numpy().tobytes()

    return list(map(bits, tree_leaves(first))) == list(map(bits, tree_leaves(second)))


@pytest.mark.parametrize("options", [{}, {"level": "module"}, {"tensors": True, "reread": True}])
@pytest.mark.parametrize("variant", ["plain", "autocast", "checkpoint", "reentrant", "fused"])
def test_training_gives_the_same_bits(tmp_path, variant, options):
    def results(recorded):
        model = transformer(dropout=0.2)
        model.blocks[0].act = nn.ReLU(inplace=True)
        model.blocks[1].attention.fused = variant == "fused"
        if variant in ("checkpoint", "reentrant"):
            model.checkpointing = {"use_reentrant": variant == "reentrant"}
        optimizer = torch.optim.AdamW(model.parameters(), fused=variant == "fused")
        losses = []
        with numprobe.record(tmp_path, model, **options) if recorded else contextlib.nullcontext():
            for step in range(2):
                with torch.autocast("cpu", enabled=variant == "autocast"):
                    losses.append(loss_of(model, batch(step)))
                losses[-1].backward()
                optimizer.step()
        return losses, [(p, p.grad) for p in model.parameters()], torch.get_rng_state()

    assert same_bits(results(recorded=False), results(recorded=True))
    assert shown(tmp_path)["notes"] == []


def test_the_encoder_keeps_its_fast_path(tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = torch.randn(2, 5, 16)
    with torch.no_grad():
        expected = layer(x)
        with numprobe.record(tmp_path, layer):
            assert same_bits(layer(x), expected)
    assert calls_of(tmp_path, name="aten._transformer_encoder_layer_fwd")


def test_no_tensor_or_module_lives_longer(tmp_path):
    with numprobe.record(tmp_path):
        model = nn.Linear(4, 4)
        hidden = model(torch.ones(4))
        hidden.sum().backward()
        alive = [weakref.ref(item) for item in (hidden, hidden.untyped_storage(), model)]
        del hidden, model
        assert [item() for item in alive] == [None] * 3


def test_a_model_can_be_copied_while_it_is_recorded(tmp_path):
    model = transformer()
    with numprobe.record(tmp_path, model):
        assert same_bits(copy.deepcopy(model)(batch()), model(batch()))


def _evaluate(op, sample):
    if torch.is_inference_mode_enabled():
        torch.manual_seed(0)
        given = sample.input, sample.args, sample.kwargs
        first, args, kwargs = tree_map_only(torch.Tensor, torch.clone, given)
        return op(first, *args, **kwargs)

    def fresh(tensor):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    torch.manual_seed(0)
    first, args, kwargs = tree_map_only(
        torch.Tensor, fresh, (sample.input, sample.args, sample.kwargs)
    )
    results = op(first, *args, **kwargs)

    def differentiable(values):
        return [v for v in tree_leaves(values) if isinstance(v, torch.Tensor) and v.requires_grad]

    inputs, outputs = differentiable((first, args, kwargs)), differentiable(results)
    if not inputs or not outputs:
        return results, []
    seeds = [
        torch.randn_like(output) if output.layout == torch.strided else output for output in outputs
    ]
    return results, torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def _differs_by_recording(op, sample, expected, folder):
    """Some kernels do not repeat their bits even without recording, so one try says little."""
    with numprobe.record(folder, overwrite=True):
        actual = _evaluate(op, sample)
    return not same_bits(actual, expected) and same_bits(_evaluate(op, sample), expected)


@pytest.mark.parametrize("infers", [False, True])
def test_every_float32_operator_of_opinfo_gives_the_same_bits(tmp_path, infers):
    checked, altered = set(), set()
    for op in op_db:
        if torch.float32 not in op.supported_dtypes("cpu") or "empty" in op.name:
            continue
        torch.manual_seed(0)
        # op.sample_inputs gives the same, and inspects the stack for each sample.
        samples = list(
            op.sample_inputs_func(op, "cpu", torch.float32, requires_grad=op.supports_autograd)
        )
        with warnings.catch_warnings(), torch.inference_mode(infers):
            warnings.simplefilter("ignore")
            for sample in samples[:: max(len(samples) // 3, 1)]:
                try:
                    expected = _evaluate(op, sample)
                except Exception:  # The sample does not run on the CPU, with or without recording.
                    continue
                checked.add(op.formatted_name)
                if all(_differs_by_recording(op, sample, expected, tmp_path) for _ in range(20)):
                    altered.add(op.name)
                    assert "Recording may change" in numprobe_command("show", tmp_path).stdout, (
                        op.name
                    )
    assert len(checked) > 600
    by_a_mode = {"prod", "masked_fill"} if os.environ.get("NUMPROBE_OBSERVER") == "off" else set()
    assert {name.removeprefix("masked.") for name in altered} <= by_a_mode


def test_composite_operators_keep_their_bits(tmp_path):
    torch.manual_seed(0)
    layer = torch.nn.TransformerDecoderLayer(256, 4, batch_first=True).eval()
    x, matrix = torch.randn(7, 5, 256), torch.randn(30, 30)

    def work():
        with torch.inference_mode():
            results = [layer.linear1(x.transpose(0, 1)), layer(x, x)]
        results += [torch.linalg.svdvals(matrix), torch.linalg.matrix_norm(matrix, "nuc")]
        return [*results, torch.linalg.eigvalsh(matrix + matrix.T)]

    with numprobe.record(tmp_path):
        recorded = work()
    assert [*map(torch.equal, work(), recorded)] == [True] * 5


def test_autograd_still_sees_what_a_foreach_operator_changes(tmp_path):
    weight = torch.ones(3, requires_grad=True)
    with numprobe.record(tmp_path):
        loss = weight.square().sum()
        with torch.no_grad():
            torch._foreach_add_([weight], 1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
