"""msprobe's smaller tools and converters, against the real 26.x and 8.x."""

import contextlib
import json
import pprint
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import msprobe_tools_job as job
from command import PROGRAM, numprobe_command
from msprobe_dumps import MSPROBE_PYTHON, call, csv_rows, only, tensor, write_dump, xlsx_sheets

AS_MSPROBE = [PROGRAM, "run", "--as-msprobe", "--", sys.executable]
FIGURES = ("Max", "Min", "Mean", "Norm")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    assert "numprobe: warning" not in done.stderr


def write_atb(path, number, tensor):
    head = f"$Version=1.0\nformat=2\ndtype={number}\ndims={','.join(map(str, tensor.shape))}\n"
    path.write_bytes(f"{head}$End=1\n".encode() + tensor.view(torch.uint8).numpy().tobytes())


def write_atb_dump(folder, factor, has_tensors):
    (folder / "0_Layer/1_Linear").mkdir(parents=True)
    lines = [",".join("abcdefghijklmno")]
    for index, x in enumerate((torch.arange(6.0).view(2, 3), torch.tensor([1.0, -3 * factor]))):
        name = f"0_Layer/1_Linear/outtensor{index}.bin"
        write_atb(folder / name, 0, x)
        figures = ",".join(str(one.item()) for one in (x.max(), x.min(), x.mean(), x.norm()))
        file = f"/elsewhere/atb_dump_data/data/0_7/0/{name}" if has_tensors else "N/A"
        shape = "x".join(map(str, x.shape))
        lines.append(f"0_7,0,Layer/Linear,Op,0_1,output,{index},float,nd,{shape},{figures},{file}")
    (folder / "statistic.csv").write_text("\n".join(lines))


def write_verl_dumps(folder):
    """The engine fuses what FSDP's model computes apart, and its down_proj is wrong."""
    torch.manual_seed(0)
    x, fused, out = torch.randn(1, 5, 4), torch.randn(1, 5, 8), torch.randn(1, 5, 4)
    layer = "model._fsdp_wrapped_module.model.layers.0._fsdp_wrapped_module"
    modules = {
        "fsdp": {
            "model._fsdp_wrapped_module.embed_tokens.Embedding": x,
            f"{layer}.mlp.gate_proj.Linear": fused[..., :4],
            f"{layer}.mlp.up_proj.Linear": fused[..., 4:],
            f"{layer}.mlp.down_proj.Linear": out,
        },
        "megatron": {
            "0.module.module.embedding.word_embeddings.VocabParallelEmbedding": x,
            "0.module.module.decoder.layers.0.mlp.linear_fc1.ColumnParallelLinear": fused,
            "0.module.module.decoder.layers.0.mlp.linear_fc2.RowParallelLinear": out,
        },
        "engine": {
            "model.embed_tokens.VocabParallelEmbedding": x[0],
            "model.layers.0.mlp.gate_up_proj.MergedColumnParallelLinear": fused[0] * 1.0001,
            "model.layers.0.mlp.down_proj.RowParallelLinear": out[0] * 2,
        },
    }
    for side, outputs in modules.items():
        entries, files = {}, {}
        for module, output in outputs.items():
            entry, leaves = f"Module.{module}.forward.0", []
            for slot, value in (("input", x), ("output", output)):
                files[name := f"{entry}.{slot}.0.pt"] = value.clone()
                figures = {key: getattr(value, key.lower())().item() for key in FIGURES}
                leaves.append(tensor(shape=value.shape, data_name=name) | figures)
            entries[entry] = call(leaves[:1], leaves[1:])
        file = write_dump(folder / side, entries, "tensor")
        tensors = folder / side / "dump_tensor_data"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"dump_data_dir": str(tensors)}))
        for name, value in files.items():
            torch.save(value, tensors / name)


def write_logs(folder):
    """As Ray passes on what verl prints, with another process's lines between."""
    prefix = "\x1b[36m(TaskRunner pid=7)\x1b[0m "
    for side, rate in enumerate((1e-06, 2e-06)):
        actor = {"optim": {"lr": rate, "betas": [0.9, 0.999]}, "shuffle": False, "kwargs": {}}
        actor |= {"files": [f"/data/{'long' * 12}{i}.parquet" for i in range(2)], "path": None}
        settings = {"actor_rollout_ref": {"actor": actor}, "ray_init": side, f"only{side}": "a"}
        lines = [prefix + line for line in pprint.pformat(settings).splitlines()]
        lines.insert(4, "(Worker pid=8) {loading}")
        (folder / f"verl{side}.log").write_text("\n".join(["start", *lines, f"{prefix}step 1"]))
        table = {"lr": rate, "bf16": True, "profile": side, "name": "a b", "load": None}
        lines = [f"  {name} {'.' * 20} {value}" for name, value in table.items()]
        lines = [
            f"{'-' * 24} arguments {'-' * 24}",
            *lines,
            f"{'-' * 20} end of arguments {'-' * 21}",
        ]
        (folder / f"slime{side}.log").write_text("\n".join(lines))
    actor = "{shuffle: false, path: null, optim: {lr: 1.0e-6, betas: [0.9, 0.999]}}"
    (folder / "wanted.yaml").write_text(f"actor_rollout_ref:\n  actor: {actor}\nabsent: 0\n")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The converters of both read what numprobe wrote."""
    ours, theirs = (tmp_path_factory.mktemp(name) for name in ("ours", "theirs"))
    (ours / "atb").mkdir()
    for number, dtype in {0: torch.float32, 27: torch.bfloat16, 9: torch.int64}.items():
        write_atb(ours / f"atb/in{number}.bin", number, torch.arange(8, 14).view(2, 3).to(dtype))
    for kind in ("stats", "tensor"):
        for side, factor in enumerate((1, 1.5)):
            write_atb_dump(ours / f"atb_{kind}{side}", factor, kind == "tensor")
    write_verl_dumps(ours)
    write_logs(ours)
    run(*AS_MSPROBE, job.__file__, cwd=ours)
    for words in job.commands("."):
        run(
            PROGRAM,
            "msprobe",
            *words,
            *["--python", sys.executable] * (words[0] not in ("parse", "compare")),
            cwd=ours,
        )
    processor = ["-m", "msprobe.core.monitor.anomaly_processor", "-o", ".", "-k", "99"]
    run(*AS_MSPROBE, *processor, "-d", "monitor_output/anomaly_detected", cwd=ours)
    run(MSPROBE_PYTHON, job.__file__, ours, cwd=theirs)
    run(
        MSPROBE_PYTHON.parents[2] / ".venv-msprobe8/bin/python", job.__file__, ours, "8", cwd=theirs
    )
    return ours, theirs


def assert_close(ours, theirs, tolerance=1e-5):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], [*theirs.values()]
    if isinstance(theirs, (list, tuple)):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, tolerance)
    elif ours != theirs:
        assert float(ours) == pytest.approx(float(theirs), rel=tolerance, abs=tolerance / 100)


def test_the_second_monitor_writes_the_same_sheets(both):
    sheets = [{file.name: csv_rows(file) for file in root.glob("v2/rank_0/*")} for root in both]
    assert len(sheets[1]) == 4
    # msprobe writes no unreduced gradients for a plain optimizer.
    gradients = sheets[0]["weight_grad_step1-2.csv"]
    assert {row["micro_step"] for row in gradients if row["scope"] == "unreduced"} == {"1", "2"}
    gradients[:] = [row for row in gradients if row["scope"] == "reduced"]
    for rows in (rows for side in sheets for rows in side.values()):
        rows.sort(key=lambda row: ([*row.values()][:4], row.get("micro_step")))
    assert_close(*sheets)


@pytest.mark.parametrize("name", job.CROPS)
def test_slices_and_requests_crop_the_same_elements(both, name):
    files = [only(root, f"{name}/step1/*/dump.json") for root in both]
    ours, theirs = (json.loads(file.read_text())["data"] for file in files)
    shapes = set()
    for entry in (entry for entry in theirs if "parameters_grad" not in entry):
        for side in theirs[entry].keys() & {"input_args", "input", "output"}:
            for pair in zip(ours[entry][side], theirs[entry][side], strict=True):
                assert_close(*pair)
                if pair[1] and "data_name" in pair[1]:
                    paths = [f.parent / "dump_tensor_data" / pair[1]["data_name"] for f in files]
                    assert torch.equal(*map(torch.load, paths))
                    shapes.add(tuple(pair[1]["shape"]))
    assert {"sliced": (2, 2), "request": (3, 4)}[name] in shapes


def test_features_and_squashed_names_are_the_same(both):
    ours, theirs = (only(root, "features/*-rank0-*") for root in both)
    sheets = [*theirs.glob("*_hook_1-1.csv"), theirs / "param_updated_1-1.csv"]
    assert len(sheets) == 5
    for sheet in sheets:
        assert_close(csv_rows(ours / sheet.name), csv_rows(sheet), 1e-4)


def test_a_module_loads_its_input_and_a_custom_operator_has_entries(both):
    ours, theirs = (
        [json.loads(file.read_text())["data"] for file in sorted(root.glob("loaded/*/*/dump.json"))]
        for root in both
    )
    for step in (0, 1):
        forward = [name for name in theirs[step] if "forward" in name]
        assert forward == [name for name in ours[step] if "forward" in name]
        for name in ("Module.0.2.Linear.forward.1", "own.twice.1.forward"):
            for side in ("input_args", "output"):
                assert_close(ours[step][name][side], theirs[step][name][side])
    outputs = [step["own.twice.1.forward"]["output"] for step in ours]
    assert outputs[0] != outputs[1]


@pytest.mark.parametrize("kind", ["stats", "tensor"])
def test_atb_dumps_compare_alike(both, kind):
    sheets = [xlsx_sheets(only(root, f"atb_results/atb_{kind}_*.xlsx")) for root in both]
    assert len(sheets[0]["Sheet1"]) == 2
    assert_close(*([*one.values()] for one in sheets))


@pytest.mark.parametrize("backend", ["fsdp", "megatron"])
def test_a_trainer_pairs_with_its_engine_alike(both, backend):
    ours, theirs = (csv_rows(only(root, f"{backend}_out/*.csv")) for root in both)
    titles = ("NPU Name", "Bench Name", "Cosine", "EucDist", "MaxAbsErr")
    assert_close(*([[row[title] for title in titles] for row in rows] for rows in (ours, theirs)))
    assert [row["Result"] for row in ours] == ["pass"] * 5 + ["warning"]


def test_single_saves_and_their_comparison(both):
    names = [sorted(f.relative_to(root) for f in root.glob("saved2/**/*.*")) for root in both]
    assert names[0] == names[1] != []
    for name in names[1]:
        if name.suffix == ".npy":
            np.testing.assert_array_equal(*(np.load(root / name) for root in both), strict=True)
        else:
            assert_close(*(json.loads((root / name).read_text()) for root in both))
    for tag in ("x", "both"):
        assert_close(*(xlsx_sheets(root / f"compared/{tag}.xlsx") for root in both))
    assert xlsx_sheets(both[0] / "compared/x.xlsx")["Sheet1"][0]["首个不匹配元素索引"] == 4


def test_random_calls_are_listed_alike(both):
    ours, theirs = (csv_rows(only(root, "draws/random_proc*.csv")) for root in both)
    assert [row["api_name"] for row in ours] == [row["api_name"] for row in theirs] != []
    assert ours[0]["stack"].splitlines()[:2] == theirs[0]["stack"].splitlines()[:2]


def test_the_compile_checker_has_the_same_rows(both):
    assert_close(*(csv_rows(root / "compiled.csv")[1:] for root in both))


def test_tensorboard_reads_the_same_curves(both):
    ours, theirs = json.loads((both[1] / "scalars.json").read_text())
    assert ours == theirs != {}


def query(path, text):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        rows = [dict(row) for row in database.execute(text)]
    rows = [{key: row[key] for key in sorted(row) if not key.endswith("_id")} for row in rows]
    assert rows
    return sorted(rows, key=repr)


@pytest.mark.parametrize("folder", ["true", "false"])
@pytest.mark.parametrize("kind", ["dump", "monitor"])
def test_data2db_fills_the_same_tables(both, folder, kind):
    files = [root / folder / f"{kind}_data.trend.db" for root in both]
    named = "join monitoring_targets using (target_id) join monitoring_metrics using (metric_id)"
    for source in ("trend_data", "tag_target_mapping join monitoring_tags using (tag_id)"):
        ours, theirs = (query(file, f"select * from {source} {named}") for file in files)
        if folder == "true":  # msprobe then drops the calls outside all modules.
            ours = [row for row in ours if not row["target_name"].startswith("Tensor.sum")]
            # It also makes another target of a parameter's gradient in each micro-step.
            for row in theirs:
                row["micro_step"] *= row["metric_name"] != "parameters_grad"
        assert set(map(repr, ours)) == set(map(repr, theirs))
    totals = (query(file, "select * from global_stats")[0].items() for file in files)
    ours, theirs = ({key: set(str(one).split(",")) for key, one in side} for side in totals)
    assert ours == theirs


def test_csv2db_fills_the_same_tables(both):
    def content(file):
        metrics = dict(sqlite3.connect(file).execute("select * from monitoring_metrics"))
        sources = {
            name: f"metric_{number}_step_0_9 join monitoring_targets using (target_id)"
            for number, name in metrics.items()
        }
        sources["ops"] = "metric_stats join monitoring_metrics using (metric_id)"
        sources["totals"] = "global_stats"
        return {name: query(file, f"select * from {one}") for name, one in sources.items()}

    ours, theirs = (content(root / "db8/monitor_metrics.db") for root in both)
    assert ours == theirs


def test_the_earliest_anomalies_are_the_same(both):
    ours, theirs = (json.loads((root / "anomaly_analyse.json").read_text()) for root in both)
    assert ours == theirs != {}
    # msprobe puts a step's gradients of parameters before its forward pass.
    assert [key for key in ours if "/actv" in key] == [key for key in theirs if "/actv" in key]


def test_compare_as_a_function_has_the_same_rows(both):
    sheets = (xlsx_sheets(only(root, "compared8/*.xlsx")).popitem()[1] for root in both)
    names = ([(row["NPU Name"], *row) for row in sheet] for sheet in sheets)
    ours, theirs = ({row for row in side if "parameters_grad" not in row[0]} for side in names)
    assert ours == theirs != set()


@pytest.mark.parametrize("flag", ["-vc", "-vv", "-sc"])
def test_the_settings_in_logs_are_compared_alike(both, flag):
    ours, theirs = (csv_rows(only(root, f"logs{flag}/*.csv")) for root in both)
    assert ours == theirs
    assert {row["是否一致"] for row in ours} == {"是", "否"}


def test_packs_are_compared_from_python(both):
    summary = xlsx_sheets(both[0] / "packs/result.xlsx")["summary"]
    assert {"filename": "hyperparameters", "pass_check": "error"} in summary


def test_parse_converts_atb_files(both, tmp_path):
    for number in (0, 27, 9):
        stems = [Path(root, f"parsed/in{number}") for root in both]
        np.testing.assert_array_equal(*(np.load(f"{stem}.npy") for stem in stems), strict=True)
        torch.testing.assert_close(*(torch.load(f"{stem}.pt") for stem in stems), rtol=0, atol=0)
    (tmp_path / "cut.bin").write_bytes((both[0] / "atb/in0.bin").read_bytes()[:-1])
    done = numprobe_command("msprobe", "parse", "-d", tmp_path, cwd=tmp_path)
    assert (done.returncode, "cut.bin" in done.stderr) == (2, True)
