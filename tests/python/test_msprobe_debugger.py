"""numprobe.msprobe.pytorch where the real msprobe cannot be the reference, and `export`."""

import json
import pickle
import re
import shutil
import sys
import time

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import softplus

import numprobe
from command import numprobe_command
from msprobe_dumps import csv_rows, only
from numprobe.msprobe.pytorch import PrecisionDebugger
from toys import train, transformer


def end_process():
    session, PrecisionDebugger._session = PrecisionDebugger._session, None
    if session is not None:
        session.close()


@pytest.fixture
def debugger(tmp_path):
    def make(task="statistics", section=None, **keys):
        config = {"task": task, "dump_path": str(tmp_path / "转储 dump"), "level": "mix", **keys}
        text = json.dumps({**config, task: section or {}}, indent=1).replace("\n", "\r\n")
        make.file.write_text(text, encoding="utf-8-sig")
        return PrecisionDebugger(make.file)

    make.file, make.path = tmp_path / "config.json", tmp_path / "转储 dump"
    original = functional.linear
    yield make
    end_process()
    assert functional.linear is original


def entries(path, step=0):
    return json.loads(only(path, f"step{step}/*/dump.json").read_text())["data"]


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(8, 2))


def one_step(debugger, model, x=None):
    debugger.start(model)
    model(torch.ones(3, 4) if x is None else x).sum().backward()
    debugger.stop()
    debugger.step()


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleList(mlp() for _ in range(3))
        self.first = nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x)
        return sum(part(x) for part in self.parts) * x[:, :2]


def test_the_run_keeps_its_bits(debugger):
    def gradients(step):
        torch.manual_seed(0)
        step(model := Branching())
        return [parameter.grad for parameter in model.parameters()], torch.get_rng_state()

    x = torch.randn(64, 4)
    plain = gradients(lambda model: model(x).sum().backward())
    recorded = gradients(lambda model: one_step(debugger("tensor"), model, x))
    torch.testing.assert_close(recorded, plain, rtol=0, atol=0)


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_checksums_are_the_same_by_way_of_a_device(debugger, monkeypatch, level):
    found = []
    for place in ("host", "operators"):
        monkeypatch.setattr("numprobe.torch.adapter.summaries_of", lambda _, place=place: place)
        one_step(debugger(section={"summary_mode": "md5"}, level=level), mlp())
        end_process()
        found.append(re.findall(r'"md5": "(\w+)"', json.dumps(entries(debugger.path))))
        shutil.rmtree(debugger.path)
    assert found[0] == found[1] != []


def test_a_function_imported_by_name_has_entries(debugger):
    recorder = debugger(level="L1")
    recorder.start()
    softplus(torch.tensor([0.0, 1.0], requires_grad=True)).backward(torch.tensor([1.0, 1.0]))
    recorder.stop()
    assert entries(debugger.path)["Functional.softplus.0.backward"]["output"][0]["Min"] == 0.5


def test_a_result_that_is_not_used_leaves_the_backward_entry(debugger):
    class Both(nn.Module):
        def forward(self, x):
            return x * 2, x.exp()

    class First(nn.Module):
        def forward(self, pair):
            return pair[0]

    one_step(debugger(level="L0"), nn.Sequential(nn.Linear(4, 4), Both(), First()))
    assert entries(debugger.path)["Module.1.Both.backward.0"]["output"][0]["Max"] == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")
def test_wrapped_functions_still_script_compile_and_pickle(debugger):
    def work(x):
        return functional.max_pool1d(functional.relu(torch.add(x, 1)), 2).mul(2)

    x = torch.randn(1, 4)
    expected = work(x)
    recorder = debugger()
    recorder.start()
    compiled = torch.compile(work, backend="eager", fullgraph=True)
    assert torch.equal(torch.jit.script(work)(x), expected)
    assert torch.equal(compiled(x), expected)
    assert pickle.loads(pickle.dumps(functional.gelu)) is functional.gelu
    recorder.stop()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"level": "L7"}, ["level", "L0", "mix"]),
        ({"step": ["5-2"]}, ["step", "5-2"]),
        ({"risk_level": "some"}, ["risk_level", "FOCUS"]),
        ({"section": {"summary_mode": "sha1"}}, ["summary_mode", "md5"]),
        ({"section": {"data_mode": ["all", "input"]}}, ["data_mode", "'all' only by itself"]),
        ({"task": "overflow_check", "section": {"overflow_nums": 0}}, ["overflow_nums", "-1"]),
        ({"level": "L2"}, ["L2", "MindSpore"]),
    ],
)
def test_a_wrong_value_names_the_key_and_what_is_allowed(debugger, keys, words):
    with pytest.raises(ValueError, match=words[0]) as error:
        debugger(**keys)
    assert all(word in str(error.value) for word in words)


def test_misspelt_keys_and_names_get_a_warning(debugger, capfd):
    one_step(debugger(levle="L0", section={"lsit": [], "list": ["Conv"]}), mlp())
    errors = capfd.readouterr().err
    assert "'levle' is not known here, and is ignored. The nearest is 'level'" in errors
    assert "The nearest is 'list'" in errors
    assert "leave no entry" in errors


def test_the_file_is_read_again_when_it_has_dump_enable(debugger, capfd):
    recorder, model = debugger(dump_enable=False), mlp()
    for change in (
        lambda: None,
        lambda: debugger(dump_enable=True, level="L0"),
        lambda: debugger.file.write_text("{"),
        lambda: debugger("tensor", dump_enable=True),
    ):
        change()
        time.sleep(0.55)
        one_step(recorder, model)
    assert sorted(folder.name for folder in debugger.path.glob("step*")) == ["step1", "step3"]
    assert all(name.startswith("Module.") for name in entries(debugger.path, 1))
    assert any(debugger.path.glob("step3/*/dump_tensor_data/Functional.linear.0.*.pt"))
    assert "Nothing is dumped until that is mended" in capfd.readouterr().err


def test_a_data_loader_can_drive_the_steps(debugger):
    debugger(enable_dataloader=True, level="L0")
    model = mlp()
    loader = torch.utils.data.DataLoader(torch.ones(5, 4), batch_size=2)
    for _ in range(2):
        for batch in loader:
            model(batch)
    end_process()
    steps = range(6)
    first = [entries(debugger.path, step)["Module.0.Linear.forward.0"] for step in steps]
    assert [entry["input_args"][0]["shape"][0] for entry in first] == [2, 2, 1] * 2


def test_the_overflow_check_keeps_the_first_offenders(debugger):
    recorder = debugger("overflow_check", {"overflow_nums": 2}, level="L1")
    recorder.start()
    (torch.tensor([1.0, 100.0]) * 2).exp().neg().abs()
    recorder.stop()
    assert [*entries(debugger.path)] == ["Tensor.exp.0.forward", "Tensor.neg.0.forward"]
    kept = only(debugger.path, "*/*/*/Tensor.exp.0.forward.input.0.pt")
    assert torch.load(kept).tolist() == [2, 200]
    assert numprobe.find_nan(debugger.path).culprit.op == "aten.exp"


def test_the_difference_check_keeps_the_tensors_where_it_starts(debugger, tmp_path):
    def work(recorder, approximate):
        recorder.start()
        functional.gelu(torch.tensor([1.0, 2.0]).exp(), approximate=approximate).neg()
        end_process()

    bench = str(tmp_path / "bench")
    work(debugger(section={"summary_mode": "md5"}, dump_path=bench), "none")
    work(debugger("tensor", {"summary_mode": "md5", "bench_path": bench}), "tanh")
    names = sorted(file.name for file in debugger.path.glob("*/*/*/*.pt"))
    assert names == [f"Functional.gelu.0.forward.{side}.0.pt" for side in ("input", "output")]


def test_rank_id_extra_info_and_the_core_risk_level(debugger):
    recorder, model = debugger(rank=[3], extra_info=False, risk_level="CORE", level="L1"), mlp()
    recorder.start(model, rank_id=3)
    model(torch.ones(4))
    recorder.stop()
    assert [file.name for file in (debugger.path / "step0/rank3").iterdir()] == ["dump.json"]
    assert [*entries(debugger.path)] == [f"Functional.linear.{n}.forward" for n in (0, 1)]


def test_a_folder_that_cannot_be_written_does_not_stop_the_run(debugger, capfd):
    debugger.path.mkdir()
    (debugger.path / "step0").write_text("in the way")
    recorder, model = debugger(), mlp()
    for _ in range(2):
        one_step(recorder, model)
    assert "msprobe's files were not written" in capfd.readouterr().err
    assert "Functional.linear.0.forward" in entries(debugger.path, 1)


def test_seed_all_and_the_files_of_a_script_that_crashes(tmp_path):
    script = """
import numpy, random, torch
from msprobe.pytorch import PrecisionDebugger, seed_all
draws = []
for _ in range(2):
    seed_all(7, True, rm_dropout=True, is_enhanced=True)
    draws.append((random.random(), numpy.random.rand(), torch.rand(1).item()))
assert draws[0] == draws[1] and torch.rand(1) == torch.rand(1)
assert torch.nn.Dropout(0.9)(torch.ones(99)).sum() == 99
PrecisionDebugger(dump_path="dump").start()
torch.ones(2).exp()
raise SystemError("the user's own")
"""
    command = ["run", "--as-msprobe", "--", sys.executable, "-c", script]
    done = numprobe_command(*command, cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "SystemError: the user's own")
    assert "Tensor.exp.0.forward" in entries(tmp_path / "dump")


def test_export_writes_any_run_as_a_dump(runs, tmp_path):
    golden, target = train(runs[0], transformer(), tensors=True), tmp_path / "导出 dump"
    done = numprobe_command("export", golden, "--format", "msprobe", "-o", target, "--steps", 0)
    assert done.returncode == 0, done.stderr
    data = entries(target)
    name = next(name for name in data if name.endswith("Linear.forward.0"))
    weight = data[name]["parameters"]["weight"]
    stored = torch.load(target / "step0/rank0/dump_tensor_data" / weight["data_name"])
    assert stored.norm().item() == pytest.approx(weight["Norm"])
    assert any(name.startswith("Aten.addmm") for name in data)
    assert numprobe.compare(target, target).verdict == "identical"
    refused = numprobe_command("export", golden, "--format", "msprobe", "--steps", 99)
    assert (refused.returncode, "no chosen step" in refused.stderr) == (2, True)


def test_free_benchmark_lists_sensitive_apis_and_can_fix_them(debugger):
    def totals(**section):
        end_process()
        recorder = debugger("free_benchmark", section, level="L1")
        total, ones = torch.zeros(1, dtype=torch.bfloat16), torch.ones(999, dtype=torch.bfloat16)
        recorder.start()
        total = total.index_put((torch.zeros(999, dtype=torch.long),), ones.exp().log(), True)
        recorder.stop()
        return total.item()

    assert totals() == 256
    (row,) = csv_rows(only(debugger.path, "step0/*/free_benchmark.csv"))
    assert (row["api_name"], row["pert_mode"]) == (
        "Tensor.index_put.0.forward",
        "improve_precision",
    )
    assert float(row["max_rel"]) == pytest.approx(1 - 256 / 999, rel=0.01)
    assert totals(handler_type="fix", list=["exp"]) == 256
    assert totals(handler_type="fix", list=["index_put"]) == 1000


def test_tied_weights_and_weights_of_listed_modules_have_their_entries(debugger):
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4))
    model[0][0].weight = model[1].weight
    one_step(debugger(section={"list": ["Module.0.Sequential", "Module.1."]}), model)
    data = entries(debugger.path)
    for stem in ("Module.0.0.Linear", "Module.1.Linear"):
        assert [*data[f"{stem}.forward.0"]["parameters"]] == ["weight", "bias"]
        assert data[f"{stem}.parameters_grad.0"].keys() == {"weight", "bias"}


def test_a_module_called_by_keyword_shows_the_gradient_that_comes_from_outside(debugger):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)

        def forward(self, x):
            weights = x.softmax(-1)
            return self.fc(weights), weights

    class Caller(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.attention = nn.Linear(4, 4), Attending()

        def forward(self, x):
            return self.attention(x=self.fc(x))[0]

    one_step(debugger(), Caller())
    first, second = entries(debugger.path)["Module.attention.Attending.backward.0"]["input"]
    assert (first["Min"], second) == (1, None)
