"""msprobe's smaller tools, where the real one cannot be the reference."""

import copy
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from numprobe.msprobe.pytorch.compile_accuracy_checker.precision_checker import PrecisionChecker
from numprobe.msprobe.pytorch.online_dispatch import PtdbgDispatch
from torch import nn

import numprobe
from command import numprobe_command
from msprobe_dumps import call, csv_rows, only, tensor, write_dump, xlsx_sheets
from msprobe_tools_job import mlp
from numprobe.msprobe import GradComparator
from numprobe.msprobe.pytorch import TrainerMon, compare_distributed
from test_msprobe_debugger import debugger, end_process, entries, one_step  # noqa: F401


class Watched:
    def __init__(self, folder, params_have_main_grad=True, **config):
        (folder / "monitor.json").write_text(json.dumps({"wg_distribution": True, **config}))
        self.model = mlp()
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.monitor = TrainerMon(folder / "monitor.json", None, params_have_main_grad)
        self.monitor.set_wrapped_optimizer(self.optimizer)
        self.monitor.monitor_gnorm_with_ad(self.model, grad_acc_steps=1)

    def step(self, before_update=lambda: None):
        self.optimizer.zero_grad()
        self.model(torch.ones(3, 4)).sum().backward()
        found = before_update()
        self.optimizer.step()
        return found


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_OUTPUT_DIR", str(tmp_path))
    made = []
    yield lambda **config: made.append(Watched(tmp_path, **config)) or made[-1]
    for one in made:
        one.monitor.close()


@pytest.mark.parametrize(("has_main", "largest"), [(True, "7.0"), (False, "3.0")])
def test_params_have_main_grad_chooses_the_gradient(watched, tmp_path, has_main, largest):
    job = watched(params_have_main_grad=has_main, ops=["max"])
    job.model[2].bias.main_grad = torch.full([2], 7.0)
    job.step()
    assert csv_rows(only(tmp_path, "*/grad_reduced_0-0.csv"))[-1]["max"] == largest


def test_a_dynamic_monitor_that_is_on_starts_at_once(watched, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMIC_MONITOR", "True")
    watched(dynamic_on=True).step()
    assert len(csv_rows(only(tmp_path, "*/grad_reduced_0-0.csv"))) == 4


def test_ur_distribution_writes_histograms_of_adams_steps(watched, tmp_path, capsys):
    job = watched(ur_distribution=True, format="tensorboard")
    job.step(), job.step()
    job.monitor.close()
    events = only(tmp_path, "*/rank0/ur_distribution/events*").read_bytes()
    assert b"moment/2.bias:adam_update" in events
    assert b"moment/2.bias:adam_ratio" in events
    # Adam's first step is the gradient's sign.
    numprobe_command("monitor", only(tmp_path, "*-rank0-*"), "--csv", tmp_path / "all.csv")
    (row,) = (row for row in csv_rows(tmp_path / "all.csv") if row["name"] == "2.bias:adam_ratio")
    assert float(row["mean"]) == pytest.approx(1, rel=1e-4)
    watched(ur_distribution=True)
    assert "needs the format 'tensorboard'" in capsys.readouterr().err


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def reduce_twice():
    def chosen_site():
        torch.distributed.all_reduce(torch.ones(1))

    chosen_site()
    torch.distributed.all_reduce(torch.full([1], 2.0))


@pytest.mark.usefixtures("one_rank")
def test_collectives_are_chosen_by_their_line_or_only_listed(watched, tmp_path, capsys):
    job = watched(cc_distribution={"enable": True, "cc_log_only": True})
    job.step(reduce_twice), job.step(reduce_twice)
    job.monitor.close()
    _, listed = capsys.readouterr().out.splitlines()
    first, _ = json.loads(listed)["all_reduce"]
    assert first[0].endswith("chosen_site")
    assert not [*tmp_path.glob("*/other_*.csv")]
    watched(cc_distribution={"enable": True, "cc_codeline": [re.escape(first[0])]}).step(
        reduce_twice
    )
    assert [row["norm"] for row in csv_rows(only(tmp_path, "*/other_0-0.csv"))] == ["1.0"]
    with pytest.raises(ValueError, match="cc_codeline takes"):
        watched(cc_distribution={"enable": True, "cc_codeline": ["["]})


def test_ops_and_reload_xy_change_a_running_monitor(watched, tmp_path):
    job = watched(eps=100, collect_times=5)
    job.step()
    job.monitor.ops = ["min", "zeros"]
    job.monitor.reload_xy(xy_distribution=True)
    job.step()
    job.step(job.monitor.reload_xy)
    for _ in range(3):
        job.step()
    with pytest.raises(ValueError, match="not 'median'"):
        job.monitor.ops = ["median"]
    assert job.monitor.ops == ["min", "zeros"]
    folder = only(tmp_path, "*-rank0-*")
    assert sorted(path.name for path in folder.glob("actv_?-?.csv")) == [
        "actv_1-1.csv",
        "actv_2-2.csv",
    ]
    sheets = [csv_rows(path) for path in sorted(folder.glob("grad_reduced_*"))]
    assert [[*rows[0]][3:-2] for rows in sheets] == [["norm"]] + [["min", "zeros"]] * 4
    assert {row["zeros"] for row in sheets[1]} == {"1.0"}


def test_a_monitor_answers_in_python_and_writes_no_sheet(watched, tmp_path):
    job = watched(format="api", ops=["max"], xy_distribution=True, targets={"2": {}})

    def ask():
        job.model[2].bias.grad *= 2
        return job.monitor.generate_wgrad_metrics(), job.monitor.generate_xy_metrics()

    (reduced, unreduced), (values, gradients) = job.step(ask)
    assert reduced["0:2.bias/rank0/grad_reduced"] == {"max": 6}
    assert unreduced["0:2.bias/rank0/grad_unreduced"] == {"max": 3}
    assert gradients["0:2.output:0/rank0/actv_grad"] == {"max": 1}
    assert (len(reduced), len(values)) == (2, 2)
    job.optimizer.zero_grad()
    assert job.monitor.generate_wgrad_metrics() == (reduced, unreduced)
    assert [*tmp_path.glob("*/*.csv"), *tmp_path.glob("**/events*")] == []


def test_a_monitor_outlines_the_model_and_appends_to_a_folder(watched, tmp_path):
    first = watched(print_struct=True, stack_info=True)
    first.step()
    first.monitor.close()
    folder = only(tmp_path, "*-rank0-*")
    structure = json.loads((tmp_path / "module_struct/rank0/module_struct.json").read_text())
    assert structure["0:2"]["input"]["0"] == "size=(3, 4), dtype=torch.float32"
    assert __file__ in csv_rows(folder / "stack_info.csv")[0]["stack_info"]
    time = folder.name.partition("-rank")[0]
    watched(append_output=[time, time], param_distribution=True).step()
    assert only(tmp_path, "*/param_updated_0-0.csv").parent == folder


def test_directions_are_compared_without_matplotlib(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name, signs in (("a", [True, True]), ("b", [True, False])):
        (tmp_path / name / "rank0/step0").mkdir(parents=True)
        np.save(tmp_path / name / "rank0/step0/w.npy", np.array(signs))
        (tmp_path / name / "rank0/grad_summary_0.csv").write_text("param_name\nw\n")
    GradComparator.compare_distributed(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    assert csv_rows(tmp_path / "out/rank0/similarities.csv")[0] == {"step": "w", "0": "0.5"}
    assert "need Matplotlib" in capsys.readouterr().err


def test_nan_check_marks_the_calls_that_give_nan(debugger):  # noqa: F811
    one = debugger("nan_check", {"tensor_list": ["log"]}, level="L1")
    one.start()
    torch.log(torch.ones(2)), torch.log(-torch.ones(2)).isnan()
    one.stop()
    marks = {name: entry["is_nan"] for name, entry in entries(debugger.path).items()}
    assert [name for name in marks if marks[name]] == ["Torch.log.1.forward"]
    assert {path.name[:11] for path in debugger.path.glob("**/*.pt")} == {"Torch.log.1"}


def test_statistics_follow_the_request_from_step_to_step(debugger, capsys):  # noqa: F811
    one, x = debugger("statistics", {"request_id": "b", "list": ["abs"]}), torch.arange(4.0)
    for tokens in ({"a": 3, "b": 1}, {"b": 2, "a": 2}, {"a": 4}):
        one.start(mlp(), scheduled_tokens=tokens)
        torch.abs(x)
        one.stop()
        one.step()
    outputs = [entries(debugger.path, i)["Torch.abs.0.forward"]["output"][0] for i in range(3)]
    assert [(one["shape"], one["Mean"]) for one in outputs] == [([1], 3), ([2], 0.5), ([4], 1.5)]
    assert "scheduled_tokens lacks 'b'" in capsys.readouterr().err
    assert not [*debugger.path.glob("**/*.pt")]


WRONG_GELU = """
import torch
library = torch.library.Library("aten", "IMPL")
library.impl("gelu", lambda x, approximate="none": x.relu(), "CPU")
"""


def test_op_generate_writes_a_script_that_shows_a_wrong_kernel(debugger, tmp_path):  # noqa: F811
    one_step(debugger("tensor", level="L1"), mlp())

    def generate(**config):
        config = {"extract_api_path": "api/提取.json", **config}
        (tmp_path / "op.json").write_text(json.dumps(config))
        words = ["-f", "pytorch", "op_generate", "-i", "op.json", "-o", "脚本 out"]
        return numprobe_command("msprobe", *words, "--python", sys.executable, cwd=tmp_path)

    def exit_code(name, prelude="", sets=1):
        script = f"import runpy; runpy.run_path({str(tmp_path / '脚本 out' / name)!r})"
        done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True)
        assert done.stdout.count(b"Relative distance") == sets, done.stderr
        return done.returncode

    dump = str(only(debugger.path, "step0/*/dump.json"))
    assert "no API 'Torch.x.0'" in generate(dump_json_path=dump, api_name="Torch.x.0").stderr
    done = generate(dump_json_path=dump, api_name="Functional.gelu.0", data_mode="real_data")
    assert done.returncode == 0, done.stderr
    assert exit_code("Functional.gelu.0.forward.py", WRONG_GELU) == 1
    done = generate(propagation="backward", iter_times=2)
    assert (done.returncode, done.stderr) == (0, "")
    assert exit_code("Functional.gelu.0.backward.py", sets=2) == 0
    sets = [torch.load(file)[0] for file in tmp_path.glob("脚本 out/*.backward/**/tensors.pt")]
    assert not torch.equal(*sets)


def test_the_script_of_a_backward_that_crashed_takes_gradients(debugger, tmp_path):  # noqa: F811
    one_step(debugger("tensor", {"list": ["gelu"]}, level="L1"), mlp())
    crash = WRONG_GELU.replace('"gelu"', '"gelu_backward"').replace("x.relu()", "os._exit(9)")
    (tmp_path / "crash.py").write_text("import os" + crash.replace("lambda x", "lambda _, x"))
    (culprit,) = numprobe.check(debugger.path, imports=tmp_path / "crash.py").culprits
    assert culprit.cause == "crash"
    assert subprocess.run([sys.executable, culprit.script]).returncode == 9


def test_loading_alone_dumps_nothing_and_names_what_is_missing(debugger, tmp_path, capsys):  # noqa: F811
    model, seen = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 1)), []
    model[2].register_forward_pre_hook(lambda _, args: seen.append(args[0].detach().clone()))
    one_step(debugger("tensor", level="L0"), model)
    end_process()
    source = debugger.path.rename(tmp_path / "source")
    only(source, "**/Module.0.Linear.forward.0.input.0.pt").write_bytes(b"damaged")
    modules = [f"Module.{name}" for name in ("0.Linear.forward.0", "1.ReLU.forward.0")]
    load = {"path": str(source), "modules": [*modules, "Module.7.Linear.forward.0"]}
    loader = debugger(load=load)
    for _ in range(2):
        one_step(loader, model, -torch.ones(3, 4))
    assert (torch.equal(seen[0], seen[1]), torch.equal(seen[0], seen[2])) == (True, False)
    warnings = capsys.readouterr().err
    assert all(part in warnings for part in ("input.0.pt", "no call Module.7", "step1 has 0"))
    assert not debugger.path.exists()


def test_compare_distributed_writes_a_sheet_for_each_rank(tmp_path):
    for side, values in {"npu": (1.0, 2.0), "bench": (1.0, 1.0)}.items():
        for rank, value in enumerate(values):
            entries = {"Torch.abs.0.forward": call([tensor()], [tensor(value)])}
            write_dump(tmp_path / side / f"step0/rank{rank}", entries)
    compare_distributed(tmp_path / "npu/step0", tmp_path / "bench/step0", tmp_path / "out")
    sheets = [xlsx_sheets(only(tmp_path, f"out/*_rank{rank}_*.xlsx")) for rank in (0, 1)]
    assert [sheet["Sheet1"][-1]["Result"] for sheet in sheets] == ["pass", "error"]


def test_folders_of_saved_files_are_compared_by_name_and_order(tmp_path):
    files = {
        "npu": {"in_put_float32_2": [1, 2], "in_put_float32_10": [3, -4], "y_float32_3": [np.nan]},
        "cpu": {"x_float32_0": [1, 2], "x_float32_1": [3, 4], "y_float32_2": [1], "z_bool_3": [0]},
    }
    for side, arrays in files.items():
        (tmp_path / side / "step0/rank0").mkdir(parents=True)
        for name, numbers in arrays.items():
            np.save(tmp_path / side / f"step0/rank0/{name}.npy", np.array(numbers, "float32"))
    paths = {"npu_path": "npu", "bench_path": "cpu/", "common": True, "map_dict": {"in_put": "x"}}
    (tmp_path / "in.json").write_text(json.dumps(paths))
    done = numprobe_command("msprobe", "-f", "mindspore", "compare", "-i", "in.json", cwd=tmp_path)
    assert (done.returncode, "Only 3 of 4 files" in done.stderr) == (0, True), done.stderr
    rows = csv_rows(tmp_path / "output/step0/rank0/result.csv")
    assert [(row["Name"], row["Cosine"], row["Accuracy Reached or Not"]) for row in rows] == [
        ("in_put_0", "1.0", "Yes"),
        ("in_put_1", "-0.28", "No"),
        ("y_0", "N/A", "No"),
    ]


def test_a_log_gives_away_no_key_and_a_cut_one_is_refused(tmp_path):
    log = "{'actor_rollout_ref': {'lr': 1},\r\n 'wandb_key': 'hunter2'}"
    (tmp_path / "日志 a.log").write_text(log, encoding="utf-8-sig")
    (tmp_path / "cut.log").write_text(log[:-1])
    words = ["msprobe", "config_check", "--python", sys.executable, "-vc", "日志 a.log"]
    assert "0 of 2 settings differ" in numprobe_command(*words, "日志 a.log", cwd=tmp_path).stdout
    assert "hunter2" not in only(tmp_path, "*/*.csv").read_text()
    done = numprobe_command(*words, "cut.log", cwd=tmp_path)
    assert (done.returncode, "cut.log: the settings from line 1" in done.stderr) == (2, True)


def test_the_prompt_of_parse_shows_and_compares_files(tmp_path):
    np.save(tmp_path / "a 1.npy", np.array([[1, 2], [3, 4.5]], "float32"))
    np.save(tmp_path / "b.npy", np.array([[1, 2.1], [3, 4]], "float32"))
    lines = "pt -n 'a 1.npy'\r\ncad -m x\ncn -m 'a 1.npy' -g b.npy -al 0.2\nexit\n"
    done = numprobe_command("msprobe", "-f", "pytorch", "parse", input=lines, cwd=tmp_path)
    assert "shape (2, 2), float32, max 4.5, min 1, mean 2.625" in done.stdout
    assert "[3] 4.5 against 4\n1 of 4 elements" in done.stdout
    assert "cad is not supported: it needs CANN" in done.stderr
    assert np.loadtxt(tmp_path / "a 1.npy.txt").tolist() == [[1, 2], [3, 4.5]]


def test_the_online_check_names_a_wrong_kernel(tmp_path):
    library = torch.library.Library("aten", "IMPL")
    with pytest.warns(UserWarning, match="Overriding"):
        library.impl("gelu", lambda x, approximate="none": x.relu(), "CPU")
    try:
        with PtdbgDispatch(dump_mode="list", api_list=["gelu", "addmm"], dump_path=tmp_path):
            mlp()(torch.ones(3, 4))
    finally:
        library._destroy()
    (row,) = csv_rows(only(tmp_path, "msprobe_rank0_*/compare_result_rank0_*.csv"))
    assert row["NPU Name"].startswith("aten.gelu")


def wrong_gelu(graph, inputs):
    for node in graph.graph.nodes:
        if "gelu" in str(node.target):
            node.target, node.kwargs = torch.relu, {}
    graph.recompile()
    return graph


def loss_of(model):
    loss = model(torch.arange(12.0).view(3, 4) / 10).square().sum()
    loss.backward()
    return loss


@pytest.mark.parametrize("single_pass", [True, False])
def test_the_compile_checker_finds_a_module_that_is_compiled_wrongly(tmp_path, single_pass):
    # More modules than PyTorch compiles one function for.
    model = nn.Sequential(*(nn.Linear(4 + i, 5 + i) for i in range(9)), nn.GELU(), nn.Tanh())
    checker = PrecisionChecker(
        wrong_gelu, dump_graphs=True, graph_dir=tmp_path, single_pass=single_pass
    )
    checker.ignore(checker.wrap_all_children(model)[-1])
    result = checker.compare(loss_of, model)
    failed = [one.name for one in result.diffs if not one.note and not one.fwd_output[0].allclose]
    assert (failed, result.all_pass, result.diffs[-1].note) == (["9"], False, "IGNORED")
    assert not result.diffs[9].grad_input[0].allclose
    assert single_pass or result.loss_diff > 1e-4
    assert len([*tmp_path.glob("*.py")]) >= 11
    assert model[0].weight.grad is None


def test_the_compile_checker_leaves_the_training_as_it_is():
    block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU(inplace=True))
    plain = nn.Sequential(block, nn.Linear(4, 1))
    model, checker = copy.deepcopy(plain), PrecisionChecker("eager")
    checker.wrap(model[0])
    checker.install(model)
    for one in (plain, model):
        torch.manual_seed(0)
        loss = loss_of(one)
    assert checker.collect(loss).all_pass
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert torch.equal(model[0][0].weight.grad, block[0].weight.grad)


def test_the_compile_checker_runs_with_inductor():
    model, checker = nn.Sequential(nn.Linear(4, 4), nn.GELU()), PrecisionChecker("inductor")
    checker.wrap(model[1])
    checker.install(model)
    result = checker.collect(loss_of(model))
    (compared,) = (one for one in result.diffs if not one.note)
    assert (result.all_pass, len(compared.fwd_output), len(compared.grad_input)) == (True, 1, 1)
