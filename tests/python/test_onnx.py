"""ONNX models under ONNX Runtime, against PyTorch and against each other."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import numprobe
from bench.exported import models
from command import calls_of, numprobe_command
from language_models import llama

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = np.linspace(-2, 2, 48, dtype=np.float32).reshape(3, 16)


def record_torch(path, subject):
    with torch.no_grad(), numprobe.record(path, subject.model, overwrite=True):
        subject.model(**subject.inputs)


def record_onnx(path, model, inputs, **options):
    return numprobe.onnx.record(path, model, inputs, overwrite=True, **options)


def model_of(nodes, initializers=None, shape=("batch", 16)):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in (initializers or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def layer(activation="Relu"):
    weight = np.random.default_rng(0).normal(size=(16, 64)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "fc.weight"], ["h"], "/fc/MatMul"),
        helper.make_node(activation, ["h"], ["y"], f"/act/{activation}"),
    ]
    return model_of(nodes, {"fc.weight": weight})


@pytest.fixture(scope="module")
def xenova(tmp_path_factory):
    """An export that others made, the model in PyTorch, and the run of that."""
    subject, golden = models.minilm(), tmp_path_factory.mktemp("minilm")
    subject.model.set_attn_implementation("sdpa")
    record_torch(golden, subject)
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), subject, golden


@pytest.mark.parametrize("level", [None, "all"])
def test_a_foreign_export_passes_and_returns_the_results_of_a_plain_session(xenova, runs, level):
    file, subject, golden = xenova
    results = record_onnx(runs[1], file, subject.inputs, optimization=level)
    numprobe.assert_equivalent(golden, runs[1])
    numprobe.assert_equivalent(runs[1], golden)
    arrays = {name: tensor.numpy() for name, tensor in subject.inputs.items()}
    assert np.array_equal(results[0], onnxruntime.InferenceSession(file).run(None, arrays)[0])


def test_every_node_and_initializer_is_recorded(xenova, runs):
    file, subject, _ = xenova
    record_onnx(runs[1], file, subject.inputs)
    graph, calls = onnx.load(file).graph, calls_of(runs[1])
    state = [call for call in calls if call["kind"] in ("parameter", "buffer")]
    assert len(state) == 102 == len([tensor.name for tensor in graph.initializer])
    operators = [call["name"] for call in calls if call["kind"] == "operator"]
    assert sorted(set(operators) - {"onnx.Optimised"}) == sorted(
        {f"onnx.{node.op_type}" for node in graph.node}
    )
    assert len(operators) - operators.count("onnx.Optimised") == len(graph.node)


def test_a_wrong_input_is_blamed(xenova, runs):
    file, subject, golden = xenova
    inputs = subject.inputs | {"token_type_ids": subject.inputs["token_type_ids"] + 1}
    record_onnx(runs[1], file, inputs)
    culprit = numprobe.compare(golden, runs[1]).culprit
    assert culprit.phase == "input"
    assert "token_type_ids" in culprit.reason


def test_edited_nodes_of_a_foreign_export_are_placed(xenova, runs):
    file, subject, golden = xenova
    record_onnx(runs[0], file, subject.inputs)
    for module, number in [
        ("encoder.layer.2.output.LayerNorm", 1e-12),
        ("encoder.layer.3.intermediate.intermediate_act_fn", 0.5),
    ]:
        model = onnx.load(file)
        scope = "/" + module.replace(".", "/").replace("layer/", "layer.")
        for node in model.graph.node:
            if node.op_type == "Constant" and node.name.startswith(scope):
                tensor = node.attribute[0].t
                if numpy_helper.to_array(tensor) == np.float32(number):
                    tensor.CopyFrom(numpy_helper.from_array(np.array(number + 0.01, np.float32)))
        record_onnx(runs[1], model, subject.inputs)
        for run in (golden, runs[0]):
            culprit = numprobe.compare(run, runs[1]).culprit
            assert culprit.module == module
            assert culprit.node.startswith(scope)


def test_levels_and_float16_pass_against_each_other(xenova, runs):
    file, subject, golden = xenova
    record_onnx(runs[0], file, subject.inputs)
    half = convert_float_to_float16(onnx.load(file), keep_io_types=True)
    for model, level in [(file, "basic"), (file, "extended"), (half, None), (half, "all")]:
        record_onnx(runs[1], model, subject.inputs, optimization=level)
        numprobe.assert_equivalent(*runs)
        numprobe.assert_equivalent(golden, runs[1])


def test_an_int8_layer_is_named_and_can_be_tolerated(xenova, runs, tmp_path):
    file, subject, _ = xenova
    node = "/encoder/layer.4/output/dense/MatMul"
    quantize_dynamic(file, tmp_path / "int8.onnx", nodes_to_quantize=[node])
    record_onnx(runs[0], file, subject.inputs)
    record_onnx(runs[1], tmp_path / "int8.onnx", subject.inputs)
    assert numprobe.compare(*runs).culprit.module == "encoder.layer.4.output.dense"
    numprobe.assert_equivalent(*runs, tolerate={"encoder.layer.4.output.dense": 0.2})


def small_convolutions():
    torch.manual_seed(0)

    def block(channels):
        norm = nn.BatchNorm2d(16)
        norm.running_var.uniform_(0.2, 2), norm.running_mean.normal_()
        return nn.Sequential(nn.Conv2d(channels, 16, 3, padding=1), norm, nn.ReLU())

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.blocks = block(3), nn.Sequential(block(16), block(16))

        def forward(self, image):
            features = self.stem(image)
            return ((features + self.blocks(features)).mean((2, 3)),)

    fault = models.Fault("epsilon", "blocks.0", lambda net: setattr(net.blocks[0][1], "eps", 1e-3))
    return models.Subject(Net().eval(), {"image": torch.randn(2, 3, 12, 12)}, [fault])


def small_llama():
    inputs = {"input_ids": torch.arange(4, 28).reshape(2, 12), "attention_mask": torch.ones(2, 12)}
    norm = "model.layers.1.input_layernorm"
    faults = [
        models.Fault("epsilon", norm, models.setting(norm, "variance_epsilon", 1e-3)),
        models.mask_fault("model.layers.1.self_attn"),
    ]
    return models.Subject(llama(2, use_cache=False, attn_implementation="eager"), inputs, faults)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("build", [small_convolutions, small_llama])
def test_both_exporters_pass_and_their_faults_are_placed(runs, tmp_path, build, dynamo):
    subject = build()
    record_torch(runs[0], subject)
    for fault in (None, *subject.faults):
        file = models.export(subject, tmp_path / "模型 1.onnx", dynamo, fault)
        for level in (None, "all"):
            record_onnx(runs[1], file, subject.inputs, optimization=level)
            result = numprobe.compare(*runs)
            assert result.verdict == ("diverged" if fault else "equivalent"), str(result)
            if fault:
                assert result.culprit.module.startswith(f"model.{fault.module}"), str(result)
                assert ".py:" in result.culprit.source


class Windows(nn.Module):
    """Attends within shifted windows, under a mask that it makes from the shift."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project, self.shift = nn.Linear(16, 16), 2

    def forward(self, x):
        regions = (torch.arange(16) >= 16 - self.shift).to(x.dtype).view(4, 4)
        mask = (regions[:, None] - regions[..., None] != 0) * -100.0
        windows = self.project(x.roll(-self.shift, 0)).view(4, 4, 16)
        mixed = (windows @ windows.transpose(1, 2) / 4 + mask.to(x.dtype)).softmax(-1) @ windows
        return (x + 0.03 * mixed.view(16, 16).roll(self.shift, 0),)


def test_a_mask_that_differs_is_no_tie_in_float16(runs, tmp_path):
    image = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    subject = models.Subject(Windows(), {"x": image}, [])
    record_torch(runs[0], subject)
    for shift, verdict in ((2, "equivalent"), (1, "diverged")):
        subject.model.shift = shift
        file = models.export(subject, tmp_path / "model.onnx", False)
        half = convert_float_to_float16(onnx.load(file), keep_io_types=True)
        record_onnx(runs[1], half, subject.inputs)
        result = numprobe.compare(*runs)
        assert result.verdict == verdict, result


@pytest.mark.parametrize("dynamo", [False, True])
def test_int8_layers_are_tolerated_by_their_class(runs, tmp_path, dynamo):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval(), torch.tensor(X)
    with torch.no_grad(), numprobe.record(runs[0], model):
        model(x)
    torch.onnx.export(model, (x,), tmp_path / "a.onnx", dynamo=dynamo, input_names=["x"])
    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "b.onnx", reduce_range=True)
    record_onnx(runs[1], tmp_path / "b.onnx", {"x": X})
    numprobe.assert_equivalent(*runs, tolerate={"Linear": 0.05})
    assert numprobe.compare(*runs, tolerate={"Linear": 0.001}).culprit.module == "0"


def test_nan_names_the_node(runs):
    record_onnx(runs[0], layer("Log"), {"x": X})
    origin = numprobe.find_nan(runs[0]).culprit
    assert (origin.module, origin.op, origin.node) == ("act", "onnx.Log", "/act/Log")
    assert "onnx.MatMul" in numprobe_command("show", runs[0], "--calls").stdout


def test_several_inputs_are_steps(runs):
    record_onnx(runs[0], layer(), [{"x": X}, {"x": X[:2]}])
    record_onnx(runs[1], layer().SerializeToString(), [{"x": X.tolist()}, {"x": -X[:2]}])
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.step, culprit.phase) == (1, "input")


@pytest.mark.parametrize("level", [None, "extended", "all"])
def test_external_data_gives_the_same_run(runs, tmp_path, level):
    onnx.save(layer(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    record_onnx(runs[0], layer(), {"x": X}, optimization=level)
    record_onnx(runs[1], tmp_path / "model.onnx", {"x": X}, optimization=level)
    assert numprobe.compare(*runs).verdict == "identical"


def test_the_options_of_the_user_are_used_and_put_back(runs):
    options = onnxruntime.SessionOptions()
    record_onnx(runs[0], layer(), {"x": X}, sess_options=options, providers="CPUExecutionProvider")
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    assert options.optimized_model_filepath == ""
    assert calls_of(runs[0], kind="operator")


def test_a_subgraph_is_counted_as_not_seen_and_a_fault_in_it_is_its_node(runs):
    def branching(operator):
        result = [helper.make_tensor_value_info("inner", TensorProto.FLOAT, None)]
        body = helper.make_graph([helper.make_node(operator, ["h"], ["inner"])], "", [], result)
        body.name = "branch"
        nodes = [
            helper.make_node("Exp", ["x"], ["h"], "/first/Exp"),
            helper.make_node("If", ["flag"], ["y"], "/gate/If", then_branch=body, else_branch=body),
        ]
        return model_of(nodes, {"flag": np.array(True)})

    record_onnx(runs[0], branching("Tanh"), {"x": X})
    record_onnx(runs[1], branching("Sigmoid"), {"x": X})
    assert "inside subgraphs and functions not seen: 2" in numprobe_command("show", runs[0]).stdout
    assert numprobe.compare(*runs).culprit.node == "/gate/If"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": {"X": X}}, r"no input 'X'. It takes \['x'\]"),
        ({"inputs": {}}, "'x' is missing"),
        ({"inputs": {"x": X.astype(float)}}, "'x' is float64, and the model takes float32"),
        ({"inputs": {"x": X.T}}, r"'x' has shape \[16, 3\], and the model takes \[batch, 16\]"),
        ({"inputs": {"x": torch.ones(3, 16).bfloat16()}}, "'x' is no array of float32"),
        ({"inputs": X}, r"takes a dict with the keys \['x'\]"),
        ({"providers": ["CUDA"]}, "no provider 'CUDA'"),
        ({"optimization": "fast"}, "optimization takes one of"),
        ({"model": b"<html>"}, "not an ONNX model"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(runs, given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        numprobe.onnx.record(runs[0], **{"model": layer(), "inputs": {"x": X}} | given)
    assert not runs[0].exists()


def test_it_needs_no_pytorch(runs, tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx")
    script = (
        "import sys; sys.modules['torch'] = None; import numprobe; "
        "numprobe.onnx.record(sys.argv[1], sys.argv[2], {'x': [[1.0] * 16]})"
    )
    subprocess.run([sys.executable, "-c", script, runs[0], tmp_path / "model.onnx"], check=True)
    assert calls_of(runs[0], name="onnx.Relu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("way", ["onnx", "export"])
def test_a_wrong_shift_that_the_residual_dilutes_is_placed(runs, tmp_path, way, dtype):
    from transformers import SwinConfig, SwinForImageClassification

    def swin(shift, dtype):
        torch.manual_seed(0)
        sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 16, "window_size": 4}
        model = SwinForImageClassification(SwinConfig(depths=[2], num_heads=[2], **sizes)).eval()
        model.swin.encoder.layers[0].blocks[1].shift_size = shift
        inputs = {"pixel_values": torch.randn(2, 3, 16, 16).to(dtype)}
        return models.Subject(model.to(dtype), inputs, [])

    def compare(shift):
        subject = swin(shift, dtype)
        if way == "onnx":
            file = models.export(subject, tmp_path / "model.onnx", False)
            record_onnx(runs[1], file, subject.inputs)
        else:
            graph = torch.export.export(subject.model, (), subject.inputs).module()
            record_torch(runs[1], models.Subject(graph, subject.inputs, []))
        return numprobe.compare(*runs)

    record_torch(runs[0], swin(2, torch.float32))
    assert compare(2).verdict in ("identical", "equivalent")
    assert compare(1).culprit.module.endswith("swin.encoder.layers.0.blocks.1")
