"""What a trace holds."""

import inspect
import threading

import numpy
import pytest
import torch
from torch import nn

import numprobe
from command import calls_of, numprobe_command, shown
from toys import Block, batch, loss_of, train, transformer


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"toys.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


def test_a_step_holds_every_phase_with_modules_and_lines(tmp_path):
    model = transformer()
    train(tmp_path, model, optimizer=torch.optim.Adam(model.parameters(), eps=1e-7))
    calls = calls_of(tmp_path, module="blocks.1.act")
    assert [(call["phase"], call["name"]) for call in calls] == [
        ("forward", "GELU"),
        ("forward", "aten.gelu"),
        ("backward", "GeluBackward0"),
        ("backward", "aten.gelu_backward"),
    ]
    assert {call["source"] for call in calls} == {line_of(Block.forward, "self.act")}
    assert calls[3]["forward"] == calls[1]["id"]
    assert calls[1]["inputs"][1] == {"name": "approximate", "scalar": "'none'"}

    (update,) = calls_of(tmp_path, kind="update", module="head", name="bias")
    assert {"name": "eps", "scalar": "1e-07"} in update["inputs"]
    (gradient,) = calls_of(tmp_path, kind="gradient", module="head", name="bias")
    assert gradient["outputs"][0]["norm"] == pytest.approx(model.head.bias.grad.norm().item())
    assert calls_of(tmp_path, phase="optimizer", module="head", name="aten.addcdiv_")


def test_buffers_are_recorded_and_their_hidden_updates_too(tmp_path):
    norm = nn.BatchNorm1d(3)
    with numprobe.record(tmp_path, norm):
        norm(torch.randn(8, 3) + 5)
        norm.running_mean * 2
    assert len(calls_of(tmp_path, kind="buffer")) == 3
    (product,) = calls_of(tmp_path, name="aten.mul")
    assert product["inputs"][0]["max"] == pytest.approx(norm.running_mean.max().item())


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_marked_and_its_backward_placed(tmp_path, reentrant):
    model = transformer()
    model.checkpointing = {"use_reentrant": reentrant}
    train(tmp_path, model)
    flags = [call["flags"] for call in calls_of(tmp_path, name="aten.gelu")]
    assert flags == [[]] * 3 + [["recomputed"]] * 3
    modules = [call["module"] for call in calls_of(tmp_path, name="aten.gelu_backward")]
    assert modules == ["blocks.2.act", "blocks.1.act", "blocks.0.act"]


def test_forward_and_backward_on_other_threads_are_seen(runs):
    def on_thread(work):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    for path, call in zip(runs, (lambda work: work(), on_thread), strict=True):
        model, tokens, outputs = transformer(), batch(), []
        with numprobe.record(path, model):
            call(lambda: outputs.append(model(tokens)))  # noqa: B023
            call(outputs[0].sum().backward)
    golden, target = ([(c["name"], c["module"]) for c in calls_of(p) if c["module"]] for p in runs)
    assert ("aten.gelu_backward", "blocks.0.act") in target
    assert target == golden


@pytest.mark.parametrize(
    ("given", "paths"),
    [
        (lambda a, b: [a, b], ["0", "0.0", "1"]),
        (lambda a, b: {"encoder": a, "decoder": b}, ["encoder", "encoder.0", "decoder"]),
        (lambda a, b: None, ["", "0", "Linear"]),
    ],
)
def test_several_models_get_their_own_paths(tmp_path, given, paths):
    first, second = nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2)
    with numprobe.record(tmp_path, given(first, second)):
        second(first(torch.ones(2)))
    assert [call["module"] for call in calls_of(tmp_path, kind="module")] == paths


def test_a_model_called_through_its_forward_method_still_gives_the_names(tmp_path):
    with numprobe.record(tmp_path):
        transformer().forward(batch())
    assert calls_of(tmp_path, module="blocks.2.attention.qkv", name="aten.addmm")


def test_steps_and_ranks_are_chosen(tmp_path):
    train(tmp_path / "a", transformer(), count=6, steps=[1, "3-4"])
    assert shown(tmp_path / "a")["steps"] == [1, 3, 4]
    train(tmp_path / "b", transformer(), ranks=1)
    assert not (tmp_path / "b").exists()


def operators(path):
    return {(c["phase"], c["module"], c["name"]) for c in calls_of(path, kind="operator")}


def test_patterns_choose_modules_with_all_inside_and_their_backward(tmp_path):
    train(tmp_path, transformer(), include="blocks.1", exclude=["*.attention", "gelu"])
    assert {module for _, module, _ in operators(tmp_path)} == {
        "blocks.1",
        "blocks.1.norm",
        "blocks.1.up",
        "blocks.1.down",
    } | {module for _, module, name in operators(tmp_path) if name == "aten.add"}
    assert ("backward", "blocks.1.up", "aten.mm") in operators(tmp_path)


def test_a_range_runs_from_one_call_through_another(tmp_path):
    train(tmp_path, transformer(), between=("aten.gelu#1", "blocks.2.norm"))
    for phase in ("forward", "backward"):
        modules = {module for own, module, _ in operators(tmp_path) if own == phase}
        assert modules - {"blocks.1"} == {"blocks.1.act", "blocks.1.down", "blocks.2.norm"}


def test_phase_and_direction_are_chosen(tmp_path):
    train(tmp_path, transformer(), phases="backward", directions="output")
    assert {phase for phase, _, _ in operators(tmp_path)} == {"backward"}
    call = calls_of(tmp_path, name="aten.gelu_backward")[0]
    assert (call["module"], call["source"]) == ("blocks.2.act", line_of(Block.forward, "self.act"))
    assert "norm" in call["outputs"][0]
    assert "norm" not in call["inputs"][1]


def test_tensors_are_kept_by_pattern(tmp_path):
    train(tmp_path, transformer(), tensors="blocks.1.act")
    kept = [call["outputs"][0]["kept"] for call in calls_of(tmp_path, name="aten.gelu")]
    assert kept == [False, True, False]


def test_structure_has_shapes_and_no_values(tmp_path):
    train(tmp_path, transformer(), level="structure")
    tensors = [slot for call in calls_of(tmp_path) for slot in call["outputs"] if "tensor" in slot]
    assert [4, 12, 50] in [slot["shape"] for slot in tensors]
    assert not any("norm" in slot for slot in tensors)


def test_module_level_has_gradients_at_the_boundaries(tmp_path):
    train(tmp_path, transformer(), level="module")
    assert not operators(tmp_path)
    forward, backward = calls_of(tmp_path, kind="module", module="blocks.1.up")
    assert backward["forward"] == forward["id"]
    assert [slot["shape"] for slot in backward["inputs"] + backward["outputs"]] == [
        [4, 12, 64],
        [4, 12, 32],
    ]


def test_a_named_value_is_kept_whole_with_its_gradient(tmp_path):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    with numprobe.record(tmp_path, include="nothing else") as run:
        y = x * 3
        run.save("y", {"tensor": y, "count": 7})
        (y * y).sum().backward()
    value, gradient = calls_of(tmp_path, kind="saved", name="y")
    assert value["outputs"][1] == {"name": "out.count", "scalar": "7"}
    detail = numprobe_command("show", tmp_path, "--tensor", gradient["outputs"][0]["tensor"])
    assert "Elements  6 12" in detail.stdout


DTYPES = (
    "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128"
)


@pytest.mark.parametrize("through_dlpack", [True, False])
def test_statistics_are_those_of_pytorch_for_every_dtype(tmp_path, monkeypatch, through_dlpack):
    if not through_dlpack:
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    source = torch.rand(70, 9, generator=torch.Generator().manual_seed(0)) * 100
    tensors = {name: source.to(getattr(torch, name)).t() for name in DTYPES.split()}
    waves = torch.complex(source, source + 1)
    tensors |= {"conjugated": waves.conj(), "negated": waves.conj().imag}
    tensors |= {"scalar": source[0, 0], "broadcast": source[0].expand(5, 9)}
    with numprobe.record(tmp_path) as run:
        run.save("all", tensors | {"empty": source[:0]})
    *slots, empty = calls_of(tmp_path, kind="saved")[0]["outputs"]
    assert empty["norm"] == 0
    for slot, tensor in zip(slots, tensors.values(), strict=True):
        real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        real = real.double()
        expected = [real.min(), real.max(), real.mean(), real.norm()]
        actual = [slot[key] for key in ("min", "max", "mean", "norm")]
        assert actual == pytest.approx([number.item() for number in expected], rel=2e-6, abs=1e-5)


def test_reused_memory_is_not_mistaken_for_its_last_owner(tmp_path):
    with numprobe.record(tmp_path):
        for number in range(20):
            torch.tensor([float(number)] * 100).neg()
    assert [call["inputs"][0]["max"] for call in calls_of(tmp_path, name="aten.neg")] == [
        *range(20)
    ]


@pytest.mark.parametrize(("reread", "seen"), [(False, 1), (True, 9)])
def test_reread_notices_a_write_that_bypasses_pytorch(tmp_path, reread, seen):
    array = numpy.ones(4, dtype=numpy.float32)
    with numprobe.record(tmp_path, reread=reread):
        x = torch.from_numpy(array)
        x.abs()
        array[2] = 9
        x.neg()
    assert calls_of(tmp_path, name="aten.neg")[0]["inputs"][0]["max"] == seen


def test_fresh_memory_is_read_only_once_an_operator_does(tmp_path):
    with numprobe.record(tmp_path):
        x = torch.empty(4)
        x.numpy()[:] = 3
        x.neg()
    assert "max" not in calls_of(tmp_path, name="aten.empty")[0]["outputs"][0]
    given = calls_of(tmp_path, name="aten.neg")[0]["inputs"][0]
    assert (given["origin"], given["max"]) == ("unseen", 3)


def test_a_custom_operator_is_recorded_by_its_name(tmp_path):
    @torch.library.custom_op("numprobe_test::shift", mutates_args=["x"])
    def shift(x: torch.Tensor, by: float) -> None:
        x.numpy()[:] += by

    with numprobe.record(tmp_path):
        shift(torch.zeros(3), 2.5)
    assert calls_of(tmp_path, name="numprobe_test.shift")[0]["outputs"][0]["min"] == 2.5


def test_what_cannot_be_read_is_counted_and_shown(tmp_path, capfd):
    freed = torch.ones(1000)[500:]
    freed.untyped_storage().resize_(0)
    with numprobe.record(tmp_path) as run:
        torch.eye(3).to_mkldnn() * 2
        torch.vmap(torch.sin)(torch.ones(2, 2))
        torch.ones(2, device="meta") + 1
        run.save("freed", freed)
    assert "tensors not read: 3 (first: layout torch._mkldnn)" in shown(tmp_path)["notes"][0]
    assert "tensors not read: 3" in capfd.readouterr().err


def test_an_exception_passes_through_and_later_calls_are_in_place(tmp_path):
    model = transformer()
    with numprobe.record(tmp_path, model):
        with pytest.raises(IndexError):
            model(batch() + 1000)
        loss_of(model, batch())
    assert calls_of(tmp_path, name="aten.embedding")[0]["flags"] == ["failed"]
    assert [call["parent"] for call in calls_of(tmp_path, name="Transformer")] == [0, 0]


def test_a_closure_is_forward_and_backward_work_inside_the_optimizer(tmp_path):
    model = transformer()

    def closure():
        loss_of(model, batch()).backward()

    with numprobe.record(tmp_path, model):
        torch.optim.SGD(model.parameters(), lr=0.1).step(closure)
    assert calls_of(tmp_path, name="aten._log_softmax")[0]["phase"] == "forward"
    assert len(calls_of(tmp_path, kind="update")) == len(list(model.parameters()))


def test_two_recordings_are_independent(runs):
    model = transformer()
    with numprobe.record(runs[0], model), numprobe.record(runs[1], model):
        loss_of(model, batch()).backward()
    assert numprobe.compare(*runs).verdict == "identical"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"level": "deep"}, "level takes"), ({"steps": "3-1"}, "steps"), ({"steps": []}, "empty")],
)
def test_a_wrong_option_is_named_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        numprobe.record(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
