"""Dumps and reference results from the real msprobe, and helpers to write and read such files.

Run with msprobe's interpreter, it fills the current folder.
"""

import csv
import json
import multiprocessing
import shutil
import sys
import zipfile
from importlib.metadata import entry_points
from pathlib import Path
from xml.etree import ElementTree

MSPROBE_PYTHON = Path(__file__).parents[2] / ".venv-msprobe/bin/python"
MODES = ("tensor", "statistics", "md5")
FAULTS = ("scaled", "infinite")
MERGE_CONFIG = "api:\n- Functional.linear\n- Torch.max\ncompare_index:\n"


def tensor(value=1.0, shape=(2,), dtype="torch.float32", **more):
    statistics = dict.fromkeys(("Max", "Min", "Mean", "Norm"), value)
    return {"type": "torch.Tensor", "dtype": dtype, "shape": list(shape), **statistics, **more}


def call(inputs, outputs, **keywords):
    return {"input_args": inputs, "input_kwargs": keywords, "output": outputs}


def write_dump(folder, data, task="statistics", framework="pytorch", parents=None):
    (folder / "dump_tensor_data").mkdir(parents=True)
    header = {"task": task, "level": "mix", "framework": framework, "dump_data_dir": None}
    (folder / "dump.json").write_text(json.dumps({**header, "data": data}, indent=1))
    if parents:
        (folder / "construct.json").write_text(json.dumps(parents))
    return folder / "dump.json"


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def csv_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def xlsx_sheets(path):
    """The rows of each sheet. A formula fails the test."""

    def value(cell):
        assert cell.find("{*}f") is None
        text, kind = "".join(cell.itertext()), cell.get("t", "n")
        if kind == "s":
            return shared[int(text)]
        return {"n": float, "b": lambda flag: flag == "1"}.get(kind, str)(text)

    with zipfile.ZipFile(path) as book:
        parts = {name: ElementTree.fromstring(book.read(name)) for name in book.namelist()}
    shared = ["".join(item.itertext()) for item in parts.get("xl/sharedStrings.xml", [])]
    sheets = {}
    for number, sheet in enumerate(parts["xl/workbook.xml"].iterfind(".//{*}sheet"), 1):
        header, *rows = (
            {cell.get("r").rstrip("0123456789"): value(cell) for cell in row}
            for row in parts[f"xl/worksheets/sheet{number}.xml"].iterfind(".//{*}row")
        )
        sheets[sheet.get("name")] = [
            {title: row.get(column, "") for column, title in header.items()} for row in rows
        ]
    return sheets


def in_child(work, *arguments):
    """msprobe's debugger is a singleton, and importing it anew takes seconds."""
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0, arguments


def import_for_children():
    """msprobe imports Megatron as it starts, which would take each child seconds."""
    import megatron.core  # noqa: F401
    import msprobe.pytorch  # noqa: F401


def debugger(folder, mode, level="mix"):
    from msprobe.pytorch import PrecisionDebugger

    task = "tensor" if mode == "tensor" else "statistics"
    section = {"summary_mode": "md5" if mode == "md5" else "statistics"}
    config = {"task": task, "dump_path": folder, "level": level, "risk_level": "ALL", task: section}
    Path("config.json").write_text(json.dumps(config))
    return PrecisionDebugger(config_path="config.json")


def record(mode, fault):
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1, self.fc2 = torch.nn.Linear(16, 32), torch.nn.Linear(32, 4)

        def forward(self, x):
            hidden = torch.nn.functional.gelu(self.fc1(x), approximate="tanh")
            hidden = torch.mul(hidden, 3.0 if fault == "scaled" else 2.0)
            hidden = torch.cat([hidden[:, :16], hidden[:, 16:]], dim=1)
            hidden = torch.add(hidden, other=torch.zeros(0).sum())
            torch.max(hidden.to(dtype=torch.bfloat16), 1)
            hidden = hidden.masked_fill(hidden > 1, float("inf") if fault == "infinite" else 0.5)
            return self.fc2(hidden.reshape(hidden.shape))

    torch.manual_seed(0)
    model, x = Model(), torch.randn(8, 16)
    recorder = debugger(f"{mode}_{fault}", mode)
    recorder.start(model)
    model(x).sum().backward()
    recorder.stop()
    recorder.step()
    step = Path(f"{mode}_{fault}/step0")
    only(step, "proc*").rename(step / "rank0")
    shutil.copytree(step / "rank0", step / "rank1")


def record_variables(scale):
    import torch

    recorder = debugger(f"debug_{scale}", "tensor", "debug")
    x = torch.arange(6.0, requires_grad=True)
    recorder.save({"a": x * scale, "b": [1, x]}, "v")
    recorder.save(x, "x")
    x.sum().backward()
    recorder.step()


def write_edge_cases():
    """Pairs of values that a model seldom gives, the target's first."""
    import torch

    t, inf, nan = torch.tensor, float("inf"), float("nan")
    tensors = [
        *[(t([1.0]), t([2.0])), (t(1.0), t(3.0)), (t(nan), t(3.0)), (t([0.0, 0]), t([1.0, 2]))],
        *[(t([1.0, 2]), t([0.0, 0])), (t([1.0, 2, 3]), t([1.0, 2])), (t([1, 2]), t([0, 2]))],
        *[(t([[1.0, 2]]), t([1.0, 2.5])), (t([True, False]), t([False, False]))],
        *[(t([nan, inf, 1, 2]), t([nan, inf, 1, 2.1])), (t([nan, 1]), t([1.0, 1]))],
        *[(t([1, 2.01]).bfloat16(), t([1, 2.001])), (t([1.0, 2]).double(), t([0, 2.0]).double())],
        (t([1.0, 0]), t([0.0, 1])),
    ]
    numbers = [(1.0, 0.0), (inf, inf), (1.0, inf), (inf, -inf), (nan, nan), (1.0, nan), (None, 1.0)]
    numbers += [(1e-7, 1e22), (3, 2)]
    scalars = [("str", "a", "b"), ("bool", True, False), ("int", 1, 4), ("slice", [1] * 3, [1] * 3)]
    scalars += [("torch.device", "npu:0", "cpu:None"), ("ellipsis", "...", "...")]
    for side, run in enumerate(("target", "golden")):
        names = [f"Torch.f.0.forward.input.{i}.pt" for i in range(len(tensors))]
        values = [pair[side] for pair in tensors]
        leaves = [
            tensor(None, value.shape, str(value.dtype), data_name=name)
            for value, name in zip(values, names, strict=True)
        ]
        folder = Path(f"edge_tensor_{run}")
        write_dump(folder, {"Torch.f.0.forward": call(leaves, [])}, "tensor")
        for value, name in zip(values, names, strict=True):
            torch.save(value, folder / "dump_tensor_data" / name)
        leaves = [tensor(pair[side]) for pair in numbers]
        leaves += [{"type": kind, "value": pair[side]} for kind, *pair in scalars]
        data = {
            "Torch.f.0.forward": call(leaves, [None]),
            f"Torch.{run}.0.forward": call(leaves, []),
        }
        data |= {f"Torch.f.{2 * side + n}.backward": {"input": [tensor(n + 0.5)]} for n in (1, 0)}
        write_dump(Path(f"edge_statistics_{run}"), data)


def run_msprobe(line):
    (script,) = entry_points(group="console_scripts", name="msprobe")
    sys.argv = ["msprobe", *line.split()]
    script.load()()


def main():
    import_for_children()
    lines = []
    for mode in MODES:
        in_child(record, mode, "golden")
        for fault in FAULTS:
            in_child(record, mode, fault)
            paths = (
                f"-tp {mode}_{fault}/step0/rank0/dump.json -gp {mode}_golden/step0/rank0/dump.json"
            )
            lines.append(f"compare {paths} -o reference/{mode}_{fault}")
    in_child(write_edge_cases)
    for mode in ("tensor", "statistics"):
        paths = f"-tp edge_{mode}_target/dump.json -gp edge_{mode}_golden/dump.json"
        lines.append(f"compare {paths} -o reference/edge_{mode}")
    for scale in (1, 2):
        in_child(record_variables, scale)
    golden, target = (only(Path(f"debug_{scale}"), "*/*/debug.json") for scale in (1, 2))
    Path("merge.yaml").write_text(MERGE_CONFIG)
    lines += [
        f"compare -tp {target} -gp {golden} -o reference/debug",
        "compare -tp statistics_scaled/step0 -gp statistics_golden/step0 -da -o reference/first",
        "compare -tp tensor_scaled/step0 -gp tensor_golden/step0 --xlsx -o reference/xlsx",
        "merge_result -i reference/xlsx -config merge.yaml -o reference/merged",
        "overflow_check -i statistics_infinite/step0 -o reference/overflow",
    ]
    for line in lines:
        in_child(run_msprobe, line)


if __name__ == "__main__":
    main()
