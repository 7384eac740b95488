"""A pass is a proof: every outcome has a partner, and rounding accounts for its error."""

import contextlib
import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import numprobe
from command import numprobe_command
from toys import alter_output, batch, loss_of, train, transformer

both_levels = pytest.mark.parametrize("level", ["operator", "module"])


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 8))


def rows(seed=0):
    return torch.randn(24, 16, generator=torch.Generator().manual_seed(seed))


def compare_work(runs, work, make=perceptron, **options):
    """`work` is given the model, the recording, and whether it is the target's."""
    for path in runs:
        model = make()
        with numprobe.record(path, model, **options) as run:
            work(model, run, path == runs[1])
    return numprobe.compare(*runs)


def test_a_pass_states_its_largest_error(runs):
    models = [transformer(), transformer().bfloat16()]
    for path, model in zip(runs, models, strict=True):
        train(path, model)
    result = numprobe.compare(*runs)
    errors = [
        (theirs.grad - ours.grad).norm() / ours.grad.norm()
        for ours, theirs in zip(*(model.parameters() for model in models), strict=True)
    ]
    assert (result.verdict, result.outcome["accounted"]) == ("equivalent", True)
    assert result.outcome["error"] == pytest.approx(max(errors).item(), rel=0.4)
    assert result.outcome["name"] in " ".join(str(result).split())


@both_levels
@pytest.mark.parametrize(("divisor", "verdict"), [(4, "equivalent"), (1, "diverged")])
def test_accumulation_is_judged_at_any_depth(runs, level, divisor, verdict):
    def work(model, _, is_target):
        for part in batch().chunk(4 if is_target else 1):
            loss = functional.cross_entropy(model(part).flatten(0, 1), part.flatten())
            (loss / (divisor if is_target else 1)).backward()

    result = compare_work(runs, work, lambda: transformer(layers=30), level=level)
    assert result.verdict == verdict, result


@pytest.mark.parametrize(("shift", "verdict"), [(0, "equivalent"), (1, "diverged")])
def test_saved_logits_are_judged_where_nothing_else_pairs(runs, shift, verdict):
    def work(model, run, is_target):
        parts = batch().roll(shift, 1).chunk(2) if is_target else [batch()]
        with torch.no_grad():
            run.save("logits", torch.cat([model(part) for part in parts]))

    result = compare_work(runs, work, lambda: transformer(layers=30))
    assert result.verdict in (verdict, "identical" if shift == 0 else verdict), result


@pytest.mark.parametrize(
    "values",
    [
        (0.71, 0.93),
        ([3, 1, 4], [3, 1, 5]),
        ("a cat", "a dog"),
        (np.arange(40.0), np.arange(40.0)[::-1]),
    ],
)
def test_saved_values_of_any_type_are_compared(runs, values):
    def work(model, run, is_target):
        model(rows())
        run.save("answer", values[is_target])

    result = compare_work(runs, work)
    assert result.verdict == "diverged"
    assert "'answer'" in result.culprit.reason


def test_a_saved_object_that_cannot_be_read_is_not_passed(runs):
    result = compare_work(runs, lambda model, run, _: run.save("answer", [model(rows()), object()]))
    assert (result.verdict, result.outcome["accounted"]) == ("incomparable", False)
    assert "'answer'" in result.summary


@pytest.mark.parametrize(
    "ends", [(functional.gelu, functional.silu), (torch.argmax, torch.argmin)], ids=str
)
def test_the_last_work_is_compared(runs, ends):
    def work(model, _, is_target):
        ends[is_target](model(rows())).tolist()

    assert compare_work(runs, work).culprit.op == f"aten.{ends[1].__name__}"


def test_a_missing_average_of_weights_is_not_passed(runs):
    average = perceptron()

    def work(model, _, is_target):
        model(rows())
        if not is_target:
            average[0].weight.data.lerp_(model[0].weight.data * 2, 0.1)

    result = compare_work(runs, work)
    assert result.verdict == "incomparable"
    assert (
        "only the golden run has the tensor written by aten.lerp_ at test_audit" in result.summary
    )
    assert "numprobe" in result.advice[0]


@both_levels
def test_statistics_that_are_updated_twice_are_not_passed(runs, level):
    def work(model, _, is_target):
        for _ in range(1 + is_target):
            model(rows())

    assert compare_work(runs, work, level=level).verdict == "diverged"


def test_a_dropped_bias_is_named(runs):
    for path in runs:
        model = transformer()
        if path == runs[1]:
            model.blocks[1].up.bias = None
        train(path, model.to(torch.bfloat16 if path == runs[1] else torch.float32))
    assert numprobe.compare(*runs).culprit.module == "blocks.1.up"


@pytest.mark.parametrize(
    "pack", [torch.Tensor.to_sparse, lambda x: torch.nested.as_nested_tensor([x[:3], x[3:]])]
)
@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(("factor", "verdict"), [(1, "identical"), (2, "diverged")])
def test_sparse_and_nested_values_are_compared(runs, pack, factor, verdict):
    values = [pack(rows().relu()), pack(rows().relu() * factor)]
    result = compare_work(runs, lambda _, run, is_target: run.save("x", values[is_target]))
    assert result.verdict == verdict, result


def test_a_last_result_that_a_raw_kernel_wrote_is_compared(runs):
    class Raw(nn.Module):
        def forward(self, x, factor):
            result = torch.empty_like(x)
            np.multiply(x.numpy(), factor, out=result.numpy())
            return result

    result = compare_work(runs, lambda model, _, is_target: model(rows(), 2 + is_target), Raw)
    assert result.verdict == "diverged"


@both_levels
@pytest.mark.parametrize("wrap", [lambda x: (x,), lambda x: {"hidden": x, "size": x.sum()}])
@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.5, False)])
def test_results_are_compared_however_they_are_wrapped(runs, level, wrap, factor, passes):
    class Head(nn.Linear):
        def forward(self, x, is_target):
            return wrap(super().forward(x) * factor) if is_target else super().forward(x)

    head = Head(16, 8)
    result = compare_work(
        runs, lambda model, _, is_target: model(rows(), is_target), lambda: head, level=level
    )
    assert (result.verdict == "diverged") != passes, result


def test_an_optimizer_that_lost_its_moments_is_named(runs):
    for path in runs:
        model = perceptron()
        optimizer = torch.optim.Adam(model.parameters())
        with numprobe.record(path, model, steps="3") as run:
            for step in range(4):
                if step == 3 and path == runs[1]:
                    for state in optimizer.state.values():
                        state["exp_avg"].zero_()
                model(rows(step)).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                run.step()
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.phase, culprit.cause) == ("optimizer", "update")
    assert "exp_avg" in culprit.reason


class Adam(torch.optim.Optimizer):
    """Its rate is no hyperparameter that numprobe could read."""

    def __init__(self, parameters, rate):
        super().__init__(parameters, {})
        self.rate, self.count = rate, 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        rate = self.rate * math.sqrt(1 - 0.999**self.count) / (1 - 0.9**self.count)
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            state["m"] = 0.9 * state.get("m", 0) + 0.1 * weight.grad
            state["v"] = 0.999 * state.get("v", 0) + 0.001 * weight.grad**2
            weight -= rate * state["m"] / (state["v"].sqrt() + 1e-8 * math.sqrt(1 - 0.999))


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("rate", [1e-3, 1.2e-3])
def test_an_optimizer_of_ones_own_is_held_to_the_library_s(runs, rate, dtype):
    golden, target = transformer(), transformer()
    train(runs[0], golden, count=5, optimizer=torch.optim.Adam(golden.parameters(), 1e-3))
    narrow = torch.autocast("cpu", enabled=dtype is not None)
    train(
        runs[1], target, count=5, optimizer=Adam(target.parameters(), rate), around=lambda: narrow
    )
    result = numprobe.compare(*runs)
    assert result.verdict == ("equivalent" if rate == 1e-3 else "diverged"), result
    assert result.culprit is None or result.culprit.code.startswith("weight -= rate")


@pytest.mark.parametrize(
    ("fails", "steps", "verdict", "words"),
    [
        (False, None, "identical", "in steps 0-1 (the golden run has 0-3)"),
        (False, "0-3", "incomparable", "the target lacks step 2-3"),
        (True, None, "incomparable", "an exception ended the target"),
        (True, "0-1", "identical", "same bits"),
    ],
)
def test_a_target_with_fewer_steps(runs, fails, steps, verdict, words):
    train(runs[0], transformer(), count=4)
    model, batches = transformer(), [batch(0), batch(1)]
    with contextlib.suppress(MemoryError), numprobe.record(runs[1], model) as run:
        for tokens in batches:
            model.zero_grad()
            loss_of(model, tokens).backward()
            run.step()
        if fails:
            raise MemoryError
    result = numprobe.compare(*runs, steps=steps)
    assert result.verdict == verdict
    assert words in result.summary


def test_a_number_read_on_the_host_excuses_no_other_scalar(runs):
    def work(model, _, is_target):
        x = rows()
        x = model.bfloat16()(x.bfloat16()) if is_target else model(x)
        x.abs().max().item()
        (x * (1 / 2.97 if is_target else 1 / 3)).tolist()

    assert compare_work(runs, work).culprit.cause == "argument"


def test_a_flipped_choice_excuses_no_lost_gradient_elsewhere(runs):
    def work(model, _, is_target):
        x = torch.ones(64) + torch.arange(64) * 1e-4
        x[x.to(torch.bfloat16 if is_target else torch.float32).topk(1).indices].tolist()
        model[0].requires_grad_(not is_target)
        model(rows()).square().sum().backward()

    assert compare_work(runs, work).culprit.module == "0"


def test_a_corrupted_mask_is_no_tie(runs):
    class Miscounted(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            return result.roll(1) if op is torch.ops.aten.gt.Scalar else result

    for path, kernels in zip(runs, (contextlib.nullcontext(), Miscounted()), strict=True):
        model = perceptron().to(torch.float64 if path == runs[0] else torch.float32)
        x = rows().to(model[0].weight.dtype)
        with kernels, numprobe.record(path, model):
            y = model(x)
            y.masked_fill(y > 0, 0).sum().backward()
    assert numprobe.compare(*runs).culprit.op == "aten.gt"


def test_scratch_outputs_are_not_judged(runs):
    def work(model, _, is_target):
        scores = model.to(torch.float32 if is_target else torch.float64)
        scores = scores(rows().to(model[0].weight.dtype)).view(12, 2, 8).log_softmax(-1)
        functional.ctc_loss(
            scores, torch.tensor([[1, 2, 3], [4, 5, 0]]), [12, 7], [3, 2]
        ).backward()

    assert compare_work(runs, work).verdict == "equivalent"


def test_scalars_that_are_equal_in_float32_agree(runs):
    def work(model, _, is_target):
        (model(rows()) * (float(np.float32(0.1)) if is_target else 0.1)).sum().backward()

    assert compare_work(runs, work).verdict in ("identical", "equivalent")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fully_masked_rows_raise_no_alarm(runs, dtype):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, use_cache=False, **sizes)
    is_token = torch.arange(12) >= torch.tensor([[0], [3], [5], [1]])
    labels = batch().where(is_token & is_token.roll(1, 1), -100)
    torch.manual_seed(0)
    golden = transformers.LlamaForCausalLM(config)
    target = copy.deepcopy(golden).to(dtype)
    golden.set_attn_implementation("eager")
    for path, model in zip(runs, (golden, target), strict=True):
        with numprobe.record(path, model):
            model(batch(), attention_mask=is_token, labels=labels).loss.backward()
    numprobe.assert_equivalent(*runs)


def test_aot_eager_is_equivalent(runs):
    train(runs[0], transformer(), count=2)
    model = transformer()
    model.compile(backend="aot_eager")
    train(runs[1], model, count=2)
    numprobe.assert_equivalent(*runs)


def test_a_model_that_is_built_while_recording_compares(runs):
    for path in runs:
        with numprobe.record(path):
            loss_of(transformer(), batch()).backward()
    assert numprobe.compare(*runs).verdict == "identical"


def test_a_doubt_names_the_outcome_and_a_command(runs):
    def work(model, run, is_target):
        logits = model(rows())
        if is_target:
            run.save("port", logits.cumsum(0))

    result = compare_work(runs, work)
    assert (result.verdict, result.outcome["name"]) == ("incomparable", "the saved value 'port'")
    done = numprobe_command("compare", *runs)
    assert done.returncode == 2
    assert "numprobe run --exclude" in " ".join(done.stdout.split())


@pytest.mark.parametrize(("rate", "verdict"), [(0.1, "equivalent"), (0.2, "diverged")])
def test_an_update_that_a_raw_kernel_wrote_is_compared(runs, rate, verdict):
    class RawDescent(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.detach().numpy()[...] -= rate * weight.grad.numpy()

    golden, target = transformer(), transformer()
    train(runs[0], golden, optimizer=torch.optim.SGD(golden.parameters(), 0.1))
    train(runs[1], target, optimizer=RawDescent(target.parameters(), {}))
    assert numprobe.compare(*runs).verdict == verdict


def test_a_cast_to_eight_bits_is_no_rounding(runs):
    target = transformer()
    alter_output(target.blocks[1].up, lambda y: y.to(torch.float8_e4m3fn).float())
    culprit = numprobe.compare(train(runs[0], transformer()), train(runs[1], target)).culprit
    assert (culprit.module, culprit.op) == ("blocks.1.up", "aten._to_copy")


def fit(path, after_backward, parts=1):
    """Three steps. `after_backward(model, loss, kept)` ends each, and `kept` outlives them."""
    torch.manual_seed(0)
    model, data = nn.Linear(6, 4), torch.randn(3, 8, 6)
    kept = {
        "optimizer": torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
        "tensors": [torch.zeros_like(parameter) for parameter in model.parameters()],
    }
    with numprobe.record(path, model, overwrite=True) as run:
        for x in data:
            model.zero_grad()
            for part in x.chunk(parts):
                (loss := model(part).square().sum()).backward()
            with torch.no_grad():
                after_backward(model, loss, kept)
            run.step()
    return path


def step(model, loss, kept):
    kept["optimizer"].step()


def test_momentum_that_is_written_by_hand_passes(runs):
    def by_hand(model, loss, kept):
        for parameter, velocity in zip(model.parameters(), kept["tensors"], strict=True):
            parameter -= 0.1 * velocity.mul_(0.9).add_(parameter.grad)

    numprobe.assert_equivalent(fit(runs[0], step), fit(runs[1], by_hand))


def test_a_log_that_reads_another_number_does_not_pass(runs):
    def logging(choose):
        def work(model, loss, kept):
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1)
            step(model, loss, kept)
            choose(loss, norm).item()

        return work

    golden = fit(runs[0], logging(lambda loss, norm: loss))
    culprit = numprobe.compare(golden, fit(runs[1], logging(lambda loss, norm: norm))).culprit
    assert culprit.code == "choose(loss, norm).item()"


@pytest.mark.parametrize(("weight", "verdict"), [(0.1, "equivalent"), (0.2, "diverged")])
def test_an_average_of_weights_is_compared_among_micro_batches(runs, weight, verdict):
    def averaging(weight):
        def work(model, loss, kept):
            step(model, loss, kept)
            kept["tensors"][0].lerp_(model.weight, weight)

        return work

    result = numprobe.compare(fit(runs[0], averaging(0.1)), fit(runs[1], averaging(weight), 2))
    assert result.verdict == verdict, result


def test_clipping_after_the_step_is_named(runs):
    def clip(model, loss, kept):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    golden = fit(runs[0], lambda *given: (clip(*given), step(*given)))
    target = fit(runs[1], lambda *given: (step(*given), clip(*given)))
    assert "clip_grad_norm_" in numprobe.compare(golden, target).culprit.code


def test_an_optimizer_that_is_made_anew_is_said_to_have_lost_its_state(runs):
    def anew(model, loss, kept):
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9).step()

    reason = numprobe.compare(fit(runs[0], step), fit(runs[1], anew)).culprit.reason
    assert "only the golden run's optimizer has kept its state" in reason
