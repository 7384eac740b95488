"""numprobe.msprobe.mindspore."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import mindspore
import numpy
import pytest
from mindspore import mint, nn, ops

import numprobe
from command import numprobe_command
from numprobe.msprobe.mindspore import MsprobeStep, PrecisionDebugger, seed_all

X = numpy.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


class Net(nn.Cell):
    def __init__(self, epsilon=1e-5):
        super().__init__()
        seed_all(0)
        self.fc, self.norm = nn.Dense(4, 4), nn.LayerNorm((4,), epsilon=epsilon)
        self.join = ops.Concat(1)

    def construct(self, x):
        hidden = ops.tanh(self.fc(x))
        joined = self.join((self.norm(hidden), mint.exp(hidden)))
        return mint.nn.functional.relu(joined) * 2


def end_process():
    session, PrecisionDebugger._session = PrecisionDebugger._session, None
    if session is not None:
        session.close()


@pytest.fixture
def debugger(tmp_path):
    def make(name="dump", task="statistics", level="mix", **section):
        end_process()
        config = {"task": task, "dump_path": str(tmp_path / name), "level": level, task: section}
        (tmp_path / "config.json").write_text(json.dumps({**config, "risk_level": "ALL"}))
        return PrecisionDebugger(tmp_path / "config.json")

    original = ops.tanh
    yield make
    end_process()
    assert ops.tanh is original


def dumped(path, step=0):
    (file,) = path.glob(f"step{step}/*/d*.json")
    return file.parent, json.loads(file.read_text())["data"]


def gradients(net, compiled=False):
    def loss(x):
        return net(x).sum()

    step = mindspore.value_and_grad(loss, None, net.trainable_params())
    return (mindspore.jit(step) if compiled else step)(mindspore.Tensor(X))[1]


def one_step(debugger, net, compiled=False):
    debugger.start(net)
    result = gradients(net, compiled)
    debugger.stop()
    debugger.step()
    return result


def test_cells_apis_and_primitives_have_entries_and_the_bits_stay(debugger, tmp_path):
    plain = gradients(Net())
    recorded = one_step(debugger(task="tensor"), Net())
    assert all((a == b).all() for a, b in zip(plain, recorded, strict=True))
    folder, data = dumped(tmp_path / "dump")
    for stem in [
        "Functional.tanh",
        "Mint.exp",
        "MintFunctional.relu",
        "Tensor.__mul__",
        "Primitive.join.Concat",
    ]:
        assert {f"{stem}.0.forward", f"{stem}.0.backward"} <= data.keys()
    dense = data["Cell.fc.Dense.forward.0"]
    assert dense["input_args"][0]["dtype"] == "Float32"
    assert (
        numpy.load(folder / "dump_tensor_data" / dense["input_args"][0]["data_name"]) == X
    ).all()
    weight = data["Cell.fc.Dense.parameters_grad.0"]["weight"][0]
    assert weight["Max"] == pytest.approx(plain[0].max().item())
    # Two calls use the hidden value, and each has its own share of that value's gradient.
    names = "Cell.norm.LayerNorm.backward.0", "Mint.exp.0.backward"
    shares = sum(data[name]["output"][0]["Mean"] for name in names)
    assert shares == pytest.approx(data["Functional.tanh.0.backward"]["input"][0]["Mean"], rel=1e-4)


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_its_dumps_are_runs(debugger, tmp_path, task):
    for name, epsilon in (("golden", 1e-5), ("target", 1e-2)):
        one_step(debugger(name, task), Net(epsilon))
    result = numprobe.compare(tmp_path / "golden/step0", tmp_path / "target/step0")
    assert (result.culprit.module, result.culprit.entry[:5]) == ("norm", "Primi"), str(result)


def test_cells_in_a_compiled_graph_have_entries(debugger, tmp_path):
    plain = gradients(Net(), compiled=True)
    recorded = one_step(debugger(), Net(), compiled=True)
    assert all((a == b).all() for a, b in zip(plain, recorded, strict=True))
    names = dumped(tmp_path / "dump")[1].keys()
    assert {"Cell.norm.LayerNorm.forward.0", "Cell.norm.LayerNorm.backward.0"} <= names
    assert any(name.startswith("Jit.") for name in names)


def test_the_callback_ends_a_step_with_each_of_the_model(debugger, tmp_path):
    net, labels = Net(), numpy.ones((2, 3, 8), "float32")
    batches = mindspore.dataset.NumpySlicesDataset((numpy.stack([X, X]), labels), shuffle=False)
    model = mindspore.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1))
    model.train(1, batches, callbacks=[MsprobeStep(debugger(level="L0"))], dataset_sink_mode=False)
    weights = [
        entry["parameters"]["weight"]["Norm"]
        for step in (0, 1)
        for name, entry in dumped(tmp_path / "dump", step)[1].items()
        if name.endswith("fc.Dense.forward.0")
    ]
    assert len(set(weights)) == 2


def test_saved_variables_and_their_gradients(debugger, tmp_path):
    recorder = debugger(level="debug")

    def loss(x):
        recorder.save({"doubled": (doubled := x * 2)}, "v")
        return (doubled * 3).sum()

    mindspore.grad(loss)(mindspore.Tensor(X))
    recorder.step()
    data = dumped(tmp_path / "dump")[1]
    assert (data["v.0.debug"]["doubled"]["Max"], data["v_grad.0.debug"]["doubled"]["Max"]) == (2, 3)


def test_what_a_cpu_cannot_dump_is_refused(debugger):
    with pytest.raises(ValueError, match="Ascend"):
        debugger(task="exception_dump")


def test_a_graph_takes_a_list_of_statistics(debugger, tmp_path):
    one_step(debugger(level="L0", summary_mode=["max", "l2norm"]), Net(), compiled=True)
    result = dumped(tmp_path / "dump")[1]["Cell.fc.Dense.forward.0"]["output"][0]
    assert result.keys() & {"Max", "Min", "Mean", "Norm"} == {"Max", "Norm"}
    with pytest.raises(ValueError, match="not 'nan count'"):
        debugger(level="L0", summary_mode=["nan count"])


def test_the_backward_of_a_jit_has_the_name_of_its_forward(debugger, tmp_path):
    class Network(Net):
        @mindspore.jit
        def construct(self, x):
            return self.norm(self.fc(x))

    one_step(debugger(), Network())
    names = [name for name in dumped(tmp_path / "dump")[1] if name.startswith("Jit.")]
    assert names == ["Jit.Network.0.forward", "Jit.Network.0.backward"]


def in_new_process(folder, script):
    head = "import mindspore as ms; from mindspore import nn, ops\n"
    head += "from numprobe.msprobe.mindspore import PrecisionDebugger, seed_all\n"
    command = [sys.executable, "-c", head + script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_every_kind_of_dropout_is_removed_and_l2_refuses_pynative_mode(tmp_path):
    done = in_new_process(
        tmp_path,
        """
seed_all(rm_dropout=True)
x = ops.ones((4, 8, 2, 2))
cells = {nn.Dropout(p=0.5): x, nn.Dropout1d(0.5): x[0], nn.Dropout2d(0.5): x, nn.Dropout3d(0.5): x}
results = [cell.set_train()(value) for cell, value in cells.items()]
results += [ops.Dropout(0.5)(x)[0], ops.Dropout2D(0.5)(x)[0], ops.Dropout3D(0.5)(x[None])[0]]
print([int((y == 1).all()) for y in [*results, ops.dropout2d(x, 0.5)]])
debugger = PrecisionDebugger(task="tensor", level="L2", dump_path="dump")
debugger.start()
ops.tanh(x)
debugger.stop()
""",
    )
    assert str([1] * 8) in done.stdout, done.stderr
    assert done.returncode == 1
    assert "Level L2 dumps the kernels of compiled graphs" in done.stderr


class Cancelling(nn.Cell):
    """Rounding decides the result of its sine, and that sine's gradient."""

    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4)

    def construct(self, x):
        hidden = ops.tanh(self.fc(x))
        return ops.sin(hidden * 1e6) + ops.cos(hidden * 1e6) + ops.softmax(hidden)


@pytest.mark.parametrize("stage", ["forward", "backward"])
def test_free_benchmark_takes_full_names_and_keeps_to_its_list(debugger, tmp_path, stage):
    names = ["mindspore.ops.sin", "mindspore.ops.tanh", "mindspore.ops.softmax"]
    recorder = debugger(task="free_benchmark", list=names, pert_mode="bit_noise", fuzz_stage=stage)
    one_step(recorder, Cancelling())
    end_process()
    (file,) = (tmp_path / "dump").glob("step0/*/free_benchmark.csv")
    rows = [(row["api_name"], row["stage"], row["dtype"]) for row in csv.DictReader(file.open())]
    assert rows == [("Functional.sin.0.forward", stage, "Float32")]
    assert len(numprobe.sensitivity(tmp_path / "dump").ranking) == 3


def padded_cnn(folder, framework, task):
    python = (
        Path(sys.prefix).with_name(".venv") / "bin/python"
        if framework == "pytorch"
        else sys.executable
    )
    job = Path(__file__).with_name("padded_cnn_job.py")
    subprocess.run([python, job, framework, folder / framework, task], check=True)
    return folder / framework


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_a_correct_port_passes_against_a_dump_of_pytorch_and_its_primitives_are_checked(
    tmp_path, task
):
    golden, port = (padded_cnn(tmp_path, name, task) for name in ("pytorch", "mindspore"))
    for pair in [(golden / "step0", port / "step0"), (port / "step0", golden / "step0")]:
        numprobe.assert_equivalent(*pair)
    if task == "tensor":
        wrong = padded_cnn(tmp_path, "mindspore-with-a-fault", task)
        culprit = numprobe.compare(golden / "step0", wrong / "step0").culprit
        assert (culprit.phase, culprit.entry) == ("backward", "Functional.cross_entropy.0.backward")
        assert not numprobe.check(port).skipped
    (file,) = port.glob("step0/*/dump.json")
    numprobe_command(
        "msprobe", "acc_check", "-api_info", file, "-o", tmp_path, "--python", sys.executable
    )
    (sheet,) = tmp_path.glob("accuracy_checking_result*")
    verdicts = {row[0].split(".")[-2]: row[1:3] for row in [*csv.reader(sheet.open())][1:]}
    for name in ("Conv2D", "BiasAdd", "AvgPool", "MatMul"):
        assert verdicts[name] == ["pass", "pass"], sheet.read_text()


def test_primitives_have_entries_without_a_model(debugger, tmp_path):
    one, net = debugger(level="L1"), Net()
    one.start()
    gradients(net)
    one.stop()
    assert "Primitive.join.Concat.0.forward" in dumped(tmp_path / "dump")[1]
