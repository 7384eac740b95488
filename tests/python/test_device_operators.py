"""What CUDA and Ascend do differently, with kernels on the CPU in their place."""

import contextlib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import device_kernels
import numprobe
from numprobe.torch import adapter, references

aten, npu = torch.ops.aten, torch.ops.npu
KERNELS = Path(device_kernels.__file__)
FUTURE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def function_of(forward, backward):
    """`forward` gives its result and what `backward` needs."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            result, *context.saved = forward(*inputs)
            return result

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved)

    return Fused.apply


def npu_attention(q, k, v, keep_prob=1.0):
    out, most, total, _, seed, *_ = npu.npu_fusion_attention(
        q, k, v, 4, "BSH", FUTURE, 0.25, keep_prob, 2
    )
    saved = {"softmax_max": most, "softmax_sum": total, "attention_in": out, "seed": seed}
    return out, (q, k, v), saved | {"atten_mask": FUTURE, "scale_value": 0.25, "sparse_mode": 2}


def npu_norm(x, weight):
    out, inverse = npu.npu_rms_norm(x, weight)
    return out, x, weight, inverse


def in_heads(attend):
    def attention(*inputs):
        heads = (x.unflatten(-1, (4, -1)).transpose(1, 2) for x in inputs)
        return attend(*heads).transpose(1, 2).flatten(2)

    return attention


PLAIN = {
    "attend": in_heads(lambda *x: functional.scaled_dot_product_attention(*x, is_causal=True)),
    "norm": lambda x, w: (
        w * (x.float() * x.float().square().mean(-1, True).add(1e-6).rsqrt()).to(x)
    ),
    "rotate": lambda x, c, s: x * c + torch.cat([-x[..., 32:], x[..., :32]], -1) * s,
    "gate": lambda x: functional.silu(x[..., :64]) * x[..., 64:],
    "multiply": torch.matmul,
}
DEVICES = {
    "npu": {
        "attend": function_of(
            npu_attention,
            lambda dy, x, rest: npu.npu_fusion_attention_grad(*x, dy, 4, "BSH", **rest),
        ),
        "norm": function_of(npu_norm, npu.npu_rms_norm_backward),
        "rotate": function_of(
            lambda *x: (npu.npu_rotary_mul(*x), *x),
            lambda *x: (npu.npu_rotary_mul_backward(*x)[0], None, None),
        ),
        "gate": function_of(lambda x: (npu.npu_swiglu(x), x), npu.npu_swiglu_backward),
        "multiply": function_of(
            lambda a, b: (a @ b, a, b), lambda *x: aten.matmul_backward(*x, [True, True])
        ),
    },
    "efficient": {
        "attend": in_heads(
            lambda *x: aten._scaled_dot_product_efficient_attention(*x, None, True, 0.0, True)[0]
        )
    },
    "cudnn": {
        "attend": in_heads(
            lambda *x: aten._scaled_dot_product_cudnn_attention(*x, None, True, 0.0, True)[0]
        )
    },
    "flash": {
        "attend": in_heads(lambda *x: aten._scaled_dot_product_flash_attention(*x, 0.0, True)[0])
    },
}
FAULTS = [
    *(
        ("npu", f"npu_{name}")
        for name in ("fusion_attention", "rms_norm", "rotary_mul", "swiglu", "swiglu_backward")
    ),
    ("npu", "npu_fusion_attention_grad"),
    ("npu", "npu_rms_norm_backward"),
    ("npu", "npu_rotary_mul_backward"),
    ("npu", "matmul_backward"),
    ("efficient", "_scaled_dot_product_efficient_attention_backward"),
    ("cudnn", "_scaled_dot_product_cudnn_attention_backward"),
    ("flash", "_scaled_dot_product_flash_attention_backward"),
]


class Apply(nn.Module):
    def __init__(self, function, *weights):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs):
        return self.function(*inputs, *self.weights)


class Block(nn.Module):
    def __init__(self, kernels):
        super().__init__()
        self.norm = Apply(kernels["norm"], torch.ones(64))
        self.qkv, self.up = nn.Linear(64, 192), nn.Linear(64, 128)
        self.rotate, self.attend, self.gate = (
            Apply(kernels[n]) for n in ("rotate", "attend", "gate")
        )
        self.down = Apply(kernels["multiply"], torch.randn(64, 64) / 8)
        angles = torch.arange(50)[:, None] * torch.linspace(0.01, 1, 32).repeat(2)
        self.register_buffer("cosine", angles.cos())
        self.register_buffer("sine", angles.sin())

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + self.attend(self.rotate(q, self.cosine, self.sine), k, v)
        return x + self.down(self.gate(self.up(x)))


def record(path, make, shape, dtype=torch.float32, device=contextlib.nullcontext(), **options):  # noqa: B008
    torch.manual_seed(0)
    model, x = make().to(dtype), torch.randn(shape).to(dtype)
    with device, numprobe.record(path, model, overwrite=True, **options):
        (model(x).float() - 1).square().mean().backward()
    return path


def record_blocks(path, device=None, dtype=torch.float32, **options):
    kernels = PLAIN | DEVICES.get(device, {})
    return record(
        path, lambda: nn.Sequential(Block(kernels), Block(kernels)), (2, 50, 64), dtype, **options
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("device", DEVICES)
def test_healthy_fused_operators_pass(runs, tmp_path, device, dtype):
    golden, target = record_blocks(runs[0], None, dtype), record_blocks(runs[1], device, dtype)
    assert numprobe.compare(golden, target).verdict in ("equivalent", "identical")
    again = record_blocks(tmp_path / "again", device, dtype, keep_nonfinite=4)
    assert numprobe.compare(target, again).verdict == "identical"
    assert numprobe.find_nan(target).verdict == "clean"
    assert (again / "rank0.trace").stat().st_size < 1.1 * (target / "rank0.trace").stat().st_size


@pytest.mark.parametrize(("device", "kernel"), FAULTS)
def test_a_wrong_fused_operator_is_named(runs, tmp_path, monkeypatch, device, kernel):
    plain, golden = record_blocks(tmp_path / "plain"), record_blocks(runs[0], device)
    monkeypatch.setenv("WRONG_KERNEL", kernel)
    target = record_blocks(runs[1], device)
    culprit = numprobe.compare(golden, target).culprit
    assert culprit.cause == "numerics"
    assert culprit.op.endswith(kernel) or culprit.op == "FusedBackward"
    assert numprobe.compare(plain, target).culprit.module == culprit.module, numprobe.compare(
        plain, target
    )


@pytest.mark.parametrize("device", DEVICES)
def test_check_has_a_reference_for_each_fused_operator(tmp_path, monkeypatch, device):
    only = ["*attention*", "npu.*", "matmul_backward"]
    run = record_blocks(tmp_path / "run", device, torch.bfloat16)
    result = numprobe.check(run, imports=KERNELS, include=only)
    assert result.verdict == "passed", result
    assert "Skipped" not in str(result)
    monkeypatch.setenv(
        "WRONG_KERNEL", next(kernel for own, kernel in FAULTS[::-1] if own == device)
    )
    assert len(numprobe.check(run, imports=KERNELS, include=only).culprits) == 1


def test_what_an_npu_recorded_is_checked_on_a_machine_without_one(tmp_path, monkeypatch):
    monkeypatch.setenv("WRONG_KERNEL", "npu_swiglu")
    run = record_blocks(tmp_path, "npu", tensors=True)
    assert [one.op for one in numprobe.check(run, include="npu.*").culprits] == ["npu.npu_swiglu"]


@pytest.mark.parametrize("layout", ["BSH", "SBH", "BSND", "BNSD", "TND"])
def test_the_reference_for_npu_attention_knows_each_layout(layout):
    q, k, v = (torch.randn(2, heads, 5, 8, dtype=torch.float64) for heads in (4, 2, 2))
    grouped = (x.repeat_interleave(2, 1) for x in (k, v))
    expected = functional.scaled_dot_product_attention(q, *grouped, is_causal=True, scale=0.3)
    arrange = {
        "BSH": lambda x: x.transpose(1, 2).flatten(2),
        "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
        "BSND": lambda x: x.transpose(1, 2),
        "BNSD": lambda x: x,
        "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
    }[layout]
    given = {"query": arrange(q), "key": arrange(k), "value": arrange(v), "head_num": 4}
    given |= {"input_layout": layout, "scale": 0.3, "atten_mask": FUTURE, "sparse_mode": 3}
    given |= {"actual_seq_qlen": [5, 10], "actual_seq_kvlen": [5, 10]}
    found = references.formula_for("npu.npu_fusion_attention")(given)[0]
    torch.testing.assert_close(found, arrange(expected))


def test_keep_prob_is_dropout(runs):
    x = torch.randn(2, 50, 64)
    for path in runs:
        with numprobe.record(path) as run:
            run.save("result", npu_attention(x, x, x, 0.9)[0])
    assert numprobe.compare(*runs).culprit.cause == "random"


@pytest.mark.parametrize(("rate", "cause"), [(0.1, "random"), (0.3, "other-work")])
def test_dropout_of_another_device_is_randomness_at_the_same_rate(runs, rate, cause):
    def on_cuda(x):
        torch.rand(1)
        return torch.native_dropout(x, rate, True)[0]

    for path, drop in zip(runs, (lambda x: functional.dropout(x, 0.1), on_cuda), strict=True):
        record(path, lambda drop=drop: nn.Sequential(nn.Linear(64, 64), Apply(drop)), (99, 64))
    assert numprobe.compare(*runs).culprit.cause == cause


class Device(TorchDispatchMode):
    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return self.kernels.get(operator, operator)(*args, **(kwargs or {}))


def cut_inputs(*operators):
    """Rounds their first three arguments to 11 bits."""

    def cut(x):
        is_wide = torch.is_tensor(x) and x.dtype == torch.float32
        return (x.contiguous().view(torch.int32) + 4096 & -8192).view(x.dtype) if is_wide else x

    return Device({op: lambda *x, op=op: op(*map(cut, x[:3]), *x[3:]) for op in operators})


def state(monkeypatch, **facts):
    stated = {f"{kind} precision": "none" for kind in ("matmul", "convolution", "rnn")}
    stated |= {key.replace("_", " "): value for key, value in facts.items()}
    monkeypatch.setattr(adapter, "precisions", lambda: stated)


def cnn():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Tanh(), nn.Conv2d(16, 4, 3))


@pytest.mark.parametrize("level", ["operator", "module"])
def test_hf32_is_rounding_where_the_device_states_it(runs, monkeypatch, level):
    device = cut_inputs(aten.convolution.default, aten.convolution_backward.default)
    record(runs[0], cnn, (4, 3, 16, 16), level=level)
    record(runs[1], cnn, (4, 3, 16, 16), device=device, level=level)
    result = numprobe.compare(*runs)
    assert result.verdict == "diverged"
    assert level == "module" or "size of TF32 or HF32" in " ".join(str(result).split())
    state(monkeypatch, convolution_precision="hf32")
    record(runs[1], cnn, (4, 3, 16, 16), device=device, level=level, tensors=True)
    assert (result := numprobe.compare(*runs)).verdict == "equivalent", result
    assert level == "module" or numprobe.check(runs[1]).verdict == "passed"


def test_a_module_without_filters_gets_no_allowance_for_convolutions(runs, monkeypatch):
    state(monkeypatch, convolution_precision="tf32")
    for path, form in zip(runs, ("none", "tanh"), strict=True):
        layers = nn.Linear(16, 16), nn.GELU(form), nn.Conv2d(3, 4, 3)
        for layer in layers[::2]:
            torch.manual_seed(0)
            layer.reset_parameters()
        record(path, lambda layers=layers: nn.Sequential(*layers), (4, 3, 16, 16), level="module")
    assert numprobe.compare(*runs).culprit.module == "1"


def test_recurrent_layers_have_a_precision_of_their_own(runs, monkeypatch):
    def make():
        return nn.Sequential(nn.LSTM(64, 32, batch_first=True), Apply(lambda results: results[0]))

    record(runs[0], make, (2, 50, 64))
    for precision, verdict in (("none", "diverged"), ("tf32", "equivalent")):
        state(monkeypatch, rnn_precision=precision)
        record(runs[1], make, (2, 50, 64), device=cut_inputs(aten.mkldnn_rnn_layer.default))
        assert numprobe.compare(*runs).verdict == verdict


def test_a_device_that_starts_inside_a_step_is_noticed(tmp_path, monkeypatch):
    with numprobe.record(tmp_path):
        torch.ones(3).exp()
        state(monkeypatch, convolution_precision="tf32")
    assert b"tf32" in (tmp_path / "rank0.trace").read_bytes()


@pytest.mark.parametrize(("sums", "verdict"), [("float32", "failed"), ("narrow", "passed")])
def test_check_allows_split_sums_where_the_device_does(tmp_path, monkeypatch, sums, verdict):
    def split_product(a, b):
        total = 0
        for x, y in zip(a.chunk(16, 1), b.chunk(16), strict=True):
            total = (total + x.float() @ y.float()).to(a.dtype)
        return total

    state(monkeypatch, split_sums=sums)
    torch.manual_seed(0)
    a, b = torch.randn(32, 4096).bfloat16(), torch.randn(4096, 32).bfloat16()
    with Device({aten.mm.default: split_product}), numprobe.record(tmp_path, tensors=True):
        a @ b
    assert numprobe.check(tmp_path).verdict == verdict


@pytest.mark.parametrize("factor", [1, 1.5])
def test_batch_norm_may_save_the_variance(runs, factor):
    def forward(*args):
        out, mean, inverse = aten.native_batch_norm(*args)
        return out, mean, inverse**-2 - args[-1]

    def backward(*args):
        dx, *rest = aten.native_batch_norm_backward(
            *args[:6], (args[6] + args[8]).rsqrt(), *args[7:]
        )
        return dx * factor, *rest

    kernels = {aten.native_batch_norm.default: forward}
    kernels[aten.native_batch_norm_backward.default] = backward
    record(runs[0], cnn, (4, 3, 16, 16))
    record(runs[1], cnn, (4, 3, 16, 16), device=Device(kernels), tensors=True)
    blamed = [] if factor == 1 else ["aten.native_batch_norm_backward"]
    for result in (numprobe.compare(*runs), numprobe.check(runs[1], include="*batch_norm*")):
        assert [culprit.op for culprit in result.culprits] == blamed
        assert result.verdict not in ("incomparable", "inconclusive")


def test_a_copy_to_the_host_is_not_read_before_it_lands(runs):
    under_way = []

    def copy_later(host, source, non_blocking=False):
        under_way.append((host.numpy(), source.detach().numpy().copy()))
        return host

    def offload(x):
        host = torch.zeros_like(x).copy_(x.detach(), non_blocking=True)
        while under_way:
            memory, elements = under_way.pop()
            memory[...] = elements
        return x + host

    for path, kernels in zip(runs, ({}, {aten.copy_.default: copy_later}), strict=True):
        record(
            path,
            lambda: nn.Sequential(nn.Linear(8, 8), Apply(offload)),
            (4, 8),
            device=Device(kernels),
        )
    assert numprobe.compare(*runs).verdict == "identical"
