"""`numprobe check`, and msprobe's commands over it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import numprobe
from command import numprobe_command, strict_json
from msprobe_dumps import call, csv_rows, only, tensor, write_dump
from toys import record_assorted

FAULTY = Path(__file__).with_name("faulty_kernels.py")
FAULTS = {
    "aten.gelu": "numerics",
    "aten.bmm": "numerics",
    "aten.sigmoid": "bias",
    "aten._softmax": "non-finite",
    "aten.cos": "numerics",
    "aten.silu_backward": "numerics",
    "aten.cumsum": "non-deterministic",
}


def causes(result):
    return {culprit.op: culprit.cause for culprit in result.culprits}


def script_status(script, *, without_faults=False):
    text = Path(script).read_text()
    assert "import numprobe" not in text
    if without_faults:
        Path(script).write_text(text.replace(f"runpy.run_path({str(FAULTY)!r})", ""))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert "Relative distance" in done.stdout, done.stderr
    return done.returncode


def test_faulty_kernels_are_named_on_inputs_that_are_made(tmp_path):
    narrow = numprobe.check(record_assorted(tmp_path / "窄 run", torch.bfloat16), imports=FAULTY)
    assert causes(narrow) == FAULTS, narrow
    wide = numprobe.check(record_assorted(tmp_path / "wide", torch.float32), imports=FAULTY)
    assert causes(wide) == {op: cause for op, cause in FAULTS.items() if cause != "bias"}, wide
    found = {culprit.op: culprit for culprit in wide.culprits}
    gelu, backward = found["aten.gelu"], found["aten.silu_backward"]
    assert (gelu.module, gelu.phase, gelu.source[:7]) == ("act", "forward", "toys.py")
    assert (backward.module, backward.phase) == ("gate", "backward")
    assert script_status(found["aten.cos"].script) == 1
    assert script_status(found["aten.cos"].script, without_faults=True) == 0


def test_what_a_faulty_machine_recorded_is_judged_on_a_sound_one(tmp_path):
    subprocess.run([sys.executable, "-W", "ignore", FAULTY, tmp_path], check=True)
    done = numprobe_command("check", tmp_path, "--workers", 2, "--json", "-")
    result = strict_json(done.stdout)
    assert (done.returncode, result["verdict"]) == (1, "failed")
    assert {one["op"] for one in result["culprits"]} == FAULTS.keys() - {"aten.cumsum"}
    assert "what the run recorded" in result["culprit"]["reason"]


def models():
    tokens = torch.randint(200, (2, 24))
    text = {"input_ids": tokens, "labels": tokens}
    sizes = {"vocab_size": 200, "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 1}
    yield transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)), text
    llama = transformers.LlamaConfig(intermediate_size=96, num_key_value_heads=2, **sizes)
    yield transformers.LlamaForCausalLM(llama), text
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    images = {"pixel_values": torch.randn(4, 3, 48, 48), "labels": torch.randint(2, (4,))}
    yield transformers.ResNetForImageClassification(resnet), images


@pytest.mark.parametrize("tensors", [False, True])
def test_healthy_models_have_no_finding(tmp_path, tensors):
    torch.manual_seed(0)
    work = [(dtype, *pair) for dtype in (torch.float32, torch.bfloat16) for pair in models()]
    with numprobe.record(tmp_path, tensors=tensors) as run:
        for dtype, model, batch in work:
            optimizer = torch.optim.AdamW(model.to(dtype).train().parameters(), foreach=tensors)
            batch = {key: x.to(dtype) if x.is_floating_point() else x for key, x in batch.items()}
            model(**batch).loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            run.step()
    result = numprobe.check(tmp_path)
    coverage = result.coverage
    assert result.verdict == "passed", result
    assert coverage["checked"] >= 0.95 * coverage["calls"] > 1000
    assert coverage["replayed"] < coverage["checked"]
    assert (coverage["recorded"] > 0.7 * coverage["checked"]) == tensors


SETUP = """
import os, time, torch, numprobe

@torch.library.custom_op("checked::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    if os.environ.get("SEEN"):
        torch.save(x, os.environ["SEEN"] + str(x.dtype))
    return x * (factor + 0.01)

@numprobe.reference("checked::scaled")
def exact(x, factor):
    return x * factor

@torch.library.custom_op("checked::fragile", mutates_args=())
def fragile(x: torch.Tensor, how: str) -> torch.Tensor:
    if os.environ.get("BREAKS"):
        os.abort() if how == "crash" else time.sleep(60)
    return x + 1
"""


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    file = tmp_path_factory.mktemp("setup") / "own ops.py"
    file.write_text(SETUP)
    exec(SETUP, {})
    return file


def test_a_custom_operator_meets_its_reference_on_inputs_like_its_own(setup, tmp_path, monkeypatch):
    torch.manual_seed(0)
    x = (torch.randn(300, 200).relu() ** 2).t()
    with numprobe.record(tmp_path):
        torch.ops.checked.scaled(x, 2.0)
    unknown = numprobe.check(tmp_path)
    assert unknown.verdict == "inconclusive"
    assert [*unknown.skipped] == [
        "checked.scaled: it is not registered here; name its module with --import"
    ]
    monkeypatch.setenv("SEEN", str(tmp_path / "seen"))
    assert causes(numprobe.check(tmp_path, imports=setup)) == {"checked.scaled": "numerics"}
    made = torch.load(tmp_path / "seentorch.float32")
    assert (made.stride(), made.min(), made.max()) == (x.stride(), x.min(), x.max())
    for measure in (torch.mean, torch.norm, lambda one: (one == 0).float().mean()):
        assert measure(made).item() == pytest.approx(measure(x).item(), rel=0.05)


def test_a_crash_and_a_hang_are_findings_and_the_check_can_resume(setup, tmp_path, monkeypatch):
    x = torch.ones(3)
    with numprobe.record(tmp_path):
        torch.ops.checked.fragile(x, "crash"), torch.ops.checked.fragile(x, "hang"), x.exp()
    monkeypatch.setenv("BREAKS", "1")
    result = numprobe.check(tmp_path, imports=setup, timeout=8)
    assert [culprit.cause for culprit in result.culprits] == ["crash", "hang"]
    assert result.coverage["checked"] == 3
    assert all(Path(culprit.script).exists() for culprit in result.culprits)

    journal = tmp_path / "check/journal.jsonl"
    heading, crash, hang, _ = journal.read_text().splitlines(keepends=True)
    journal.write_text(heading + crash + hang[:20])
    monkeypatch.delenv("BREAKS")
    assert causes(numprobe.check(tmp_path, imports=setup, resume=True)) == {
        "checked.fragile": "crash"
    }
    with pytest.raises(ValueError, match="other options"):
        numprobe.check(tmp_path, imports=setup, resume=True, seed=1)


def test_lists_choose_and_bad_settings_are_named(tmp_path):
    run = record_assorted(tmp_path, torch.float32)
    result = numprobe.check(run, imports=FAULTY, include=["act", "gate", "conv*"], exclude="silu")
    assert causes(result) == {"aten.gelu": "numerics"}
    assert "'conv*' matched no module or operator." in result.notes
    for option, words in (
        (("--python", "/bin/false"), "--python"),
        (("--import", "absent"), "absent"),
    ):
        done = numprobe_command("check", run, *option)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_compare_writes_a_script_for_its_culprit(runs, tmp_path):
    x = torch.linspace(-3, 3, 100)
    for path, approximate in zip(runs, ("none", "tanh"), strict=True):
        with numprobe.record(path, tensors=True):
            functional.gelu(x, approximate=approximate)
    script = numprobe.compare(*runs, reproduce=tmp_path / "report").culprit.script
    assert "'approximate': 'tanh'" in Path(script).read_text()
    assert torch.equal(torch.load(Path(script).with_name("tensors.pt"))[0], x)
    assert script_status(script) == 1


def test_the_script_for_a_custom_operator_fails_against_the_golden_result(setup, runs, tmp_path):
    x = torch.linspace(-3, 3, 100)
    for tensors, status in ((False, 0), (True, 1)):
        for path, work in zip(
            runs, (lambda: x + 2, lambda: torch.ops.checked.fragile(x, "")), strict=True
        ):
            with numprobe.record(path, tensors=tensors, overwrite=True) as run:
                run.save("result", work())
        done = numprobe_command(
            "compare", *runs, "--reproduce", tmp_path / "report", "--import", setup, "--json", "-"
        )
        result = json.loads(done.stdout)
        assert script_status(result["culprit"]["script"]) == status
        assert any("only against itself" in note for note in result["notes"]) != tensors


def test_a_kernel_that_is_its_own_reference_does_not_pass(setup, tmp_path):
    x = torch.linspace(-3, 3, 100)
    with numprobe.record(tmp_path):
        torch.ops.checked.fragile(x.exp(), "")
    result = numprobe.check(tmp_path, imports=setup)
    assert result.verdict == "inconclusive"
    assert "checked.fragile was only compared with itself" in result.summary
    assert numprobe.check(tmp_path, imports=setup, exclude="fragile").verdict == "passed"


def test_a_run_whose_heavy_operators_were_skipped_does_not_pass(tmp_path):
    @torch.library.custom_op("unknown::attention", mutates_args=())
    def attention(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    x = torch.eye(8)
    with numprobe.record(tmp_path):
        attention(x.exp().sin().cos().tanh().abs().sqrt())
    result = numprobe.check(tmp_path)
    assert result.verdict == "inconclusive"
    assert "1 of the 1 matrix products, convolutions and attentions" in result.summary


def test_acc_check_writes_msprobes_files_and_two_of_them_compare(tmp_path):
    x = tensor(shape=(40, 50), requires_grad=True) | {
        "Max": 4.0,
        "Min": -4.0,
        "Mean": 0.0,
        "Norm": 50.0,
    }
    entries = {
        "Functional.gelu.0.forward": call([x], [x]),
        "Functional.silu.0.forward": call([x], [x]),
        "Tensor.add_.0.forward": call([x, x], [x], alpha={"type": "int", "value": 2}),
        "Torch.save.0.forward": call([x, {"type": "str", "value": "file"}], []),
        "Torch.cos.0.forward": call([x], [x]),
        "Functional.silu.0.backward": {"input": [x], "output": [x]},
    }
    dump, config = write_dump(tmp_path / "dump", entries), tmp_path / "config.json"
    config.write_text(json.dumps({"task": "run_ut", "run_ut": {"black_list": ["cos"]}}))

    def msprobe(*arguments):
        done = numprobe_command("msprobe", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr

    common = ["-api_info", dump, "-config", config]
    msprobe("-f", "pytorch", "multi_run_ut", *common, "-o", "gpu", "-n", 2, "-d", 0)
    msprobe("acc_check", *common, "-o", "npu", "--import", FAULTY, "-save_error_data")
    result = only(tmp_path, "npu/*result*.csv")
    expected = {
        "Functional.gelu.0": ("error", " "),
        "Functional.silu.0": ("pass", "error"),
        "Tensor.add_.0": ("pass", " "),
        "Torch.save.0": ("SKIP", " "),
    }

    def statuses(file):
        return {name: (*rest[:2],) for name, *rest in (row.values() for row in csv_rows(file))}

    assert statuses(result) == expected
    kept = only(tmp_path, "npu/ut_error_data*/Functional.gelu.0.forward.output.bench.0.pt")
    assert torch.load(kept).dtype == torch.float64
    result.write_text("")
    msprobe("acc_check", *common, "--import", FAULTY, "-csv_path", result, "--python", "/bin/false")
    assert statuses(result) == expected
    details = [only(tmp_path, f"{side}/*details*.csv") for side in ("npu", "gpu")]
    assert 1e-4 < float(csv_rows(details[0])[0]["最大绝对误差"]) < 1e-3
    msprobe("api_precision_compare", "-npu", details[0], "-gpu", details[1])
    assert statuses(only(tmp_path, "api_precision_compare_result*.csv")) == expected


def test_wrong_indices_and_lost_duplicates_are_named(tmp_path):
    (tmp_path / "kernels.py").write_text(
        """import torch
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("index_add", lambda x, d, i, s, alpha=1: x.index_put((i,), x[i] + s), "CPU")
kernels.impl("argmax", lambda x, d=None, keep=False: x.argmin(d), "CPU")
kernels.impl("topk", lambda x, k, *_: (x.sort(-1, True)[0][:, :k], x.sort()[1][:, :k]), "CPU")
"""
    )
    torch.manual_seed(0)
    x, rows = torch.randn(8, 256).bfloat16(), torch.tensor([0, 0, 7, 7, 3, 3, 5, 5])
    with numprobe.record(tmp_path / "run"):
        x.index_add(0, rows, x), x.argmax(1), x.topk(2), x.min(1)
    found = causes(numprobe.check(tmp_path / "run", imports=tmp_path / "kernels.py"))
    assert found.keys() == {"aten.index_add", "aten.argmax", "aten.topk"}
