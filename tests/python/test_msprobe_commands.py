"""`numprobe msprobe ...` against the real msprobe's results, and on files written by hand."""

import csv
import json
import pickle
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import torch

import msprobe_dumps
import numprobe
from command import numprobe_command
from msprobe_dumps import FAULTS, MODES, call, csv_rows, only, tensor, write_dump, xlsx_sheets

VERDICT_COLUMNS = ("Result", "Err_message")
ONE = call([tensor()], [tensor()])
NAN = float("nan")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("msprobe")
    command = [msprobe_dumps.MSPROBE_PYTHON, msprobe_dumps.__file__]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "结果 folder"


def msprobe(*arguments):
    done = numprobe_command("msprobe", *arguments)
    assert done.returncode == 0, done.stderr
    return done


def refused(*arguments):
    done = numprobe_command("msprobe", *arguments)
    assert done.returncode == 2, done.stdout
    return done.stderr


def compared(target, golden, out, *flags):
    shutil.rmtree(out, ignore_errors=True)
    msprobe("compare", "-tp", target, "-gp", golden, "-o", out, *flags)
    return csv_rows(only(out, "*compare_result*.csv"))


def partners(rows):
    return {row["NPU Name"]: row["Bench Name"] for row in rows}


def assert_same_cells(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for our, their in zip(ours, theirs, strict=True):
        assert list(our) == list(their)
        for title in our.keys() - VERDICT_COLUMNS:
            if our[title] != their[title]:
                # msprobe subtracts and divides in float32, and its sheets round to 16 digits.
                close = pytest.approx(float(their[title]), rel=1e-6, abs=1e-11)
                assert float(our[title]) == close, (our["NPU Name"], title)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("mode", MODES)
def test_columns_match_msprobe_and_only_the_cause_is_an_error(real, out, mode, fault):
    target, golden = (real / f"{mode}_{run}/step0/rank0/dump.json" for run in (fault, "golden"))
    rows = compared(target, golden, out)
    assert re.fullmatch(r"compare_result_\d{14}\.csv", only(out, "*").name)
    assert_same_cells(rows, csv_rows(only(real / f"reference/{mode}_{fault}", "*.csv")))
    cause = {"scaled": "Torch.mul.0.", "infinite": "Tensor.masked_fill.0."}[fault]
    errors = [row for row in rows if row["Result"] == "error"]
    assert errors[0]["NPU Name"] == cause + "forward.input.0"
    assert all(row["NPU Name"].startswith(cause) for row in errors)
    assert json.loads(errors[0]["Err_message"])[0].startswith("error: ")
    results = {row["NPU Name"]: row["Result"] for row in rows}
    assert results["Module.fc1.Linear.forward.0.output.0"] == "pass"
    assert results["Module.fc2.Linear.forward.0.output.0"] == "warning"


@pytest.mark.parametrize("mode", ["tensor", "statistics"])
def test_edge_cases_match_msprobe(real, out, mode):
    rows = compared(real / f"edge_{mode}_target", real / f"edge_{mode}_golden", out)
    assert_same_cells(rows, csv_rows(only(real / f"reference/edge_{mode}", "*.csv")))
    assert all(row["Result"] != "pass" for row in rows if row["Bench Name"] == "N/A")


def test_saved_variables_match_msprobe(real, out):
    rows = compared(real / "debug_2", real / "debug_1", out)
    assert only(out, "*").name.startswith("debug_compare_result_proc")
    assert_same_cells(rows, csv_rows(only(real / "reference/debug", "*.csv")))
    assert rows[0]["Result"] != "pass"


def test_equal_dumps_pass_wherever_they_are_moved(real, runs, out):
    for run in runs:
        shutil.copytree(real / "tensor_golden", run)
    rows = compared(runs[1], runs[0], out, "--rank", "1")
    assert {row["Result"] for row in rows} == {"pass"}
    assert only(out, "*").name.startswith("compare_result_rank1_")


@pytest.mark.parametrize("source", ["msprobe", "csv", "semicolons", "xlsx"])
def test_ranks_are_merged_as_by_msprobe(real, tmp_path, out, source):
    results = real / "reference/xlsx" if source == "msprobe" else tmp_path / "results"
    if source != "msprobe":
        paths = ("-tp", real / "tensor_scaled/step0", "-gp", real / "tensor_golden/step0")
        msprobe("compare", *paths, "-o", results, *["--xlsx"] * (source == "xlsx"))
    for path in results.glob("*.csv") if source == "semicolons" else ():
        rows = [*csv.reader(path.read_text().splitlines())]
        rows = [[re.sub(r"^(-?\d+)\.(?=[-\de%]+$)", r"\1,", cell) for cell in row] for row in rows]
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter=";").writerows(rows)
    msprobe("merge_result", "-i", results, "-o", out, "-config", real / "merge.yaml")
    ours = xlsx_sheets(only(out, "multi_ranks_compare_merge_*.xlsx"))
    theirs = xlsx_sheets(only(real / "reference/merged", "*.xlsx"))
    assert list(ours) == list(theirs)
    for metric in ours:
        assert_same_cells(ours[metric], theirs[metric])


def test_version_8_spelling_writes_its_workbook(real, tmp_path, out):
    paths = {"npu_path": f"{real}/tensor_scaled/step0", "bench_path": f"{real}/tensor_golden/step0"}
    (tmp_path / "compare.json").write_text(json.dumps(paths), encoding="utf-8-sig")
    msprobe(
        "-f", "pytorch", "compare", "-i", tmp_path / "compare.json", "-o", out, "-s", "-f", "-hl"
    )
    rows = xlsx_sheets(only(out, "compare_result_rank1_*.xlsx"))["Sheet1"]
    blamed = [row["NPU Name"] for row in rows if row["Accuracy Reached or Not"] == "error"]
    assert blamed[0] == "Torch.mul.0.forward.input.0"
    renamed = [{"Result" if "Accuracy" in k else k: v for k, v in row.items()} for row in rows]
    assert_same_cells(renamed, xlsx_sheets(only(real / "reference/xlsx", "*rank1*"))["Sheet1"])


def test_first_difference_has_msprobes_form(real, out):
    paths = ("-tp", real / "statistics_scaled/step0", "-gp", real / "statistics_golden/step0")
    msprobe("compare", *paths, "-da", "-o", out)
    ours, theirs = (
        json.loads(only(folder, "compare_result_rank1_*.json").read_text())
        for folder in (out, real / "reference/first")
    )
    assert list(ours) == list(theirs)
    for name in ours:
        assert_same_cells(ours[name]["op_items"], theirs[name]["op_items"])
    assert next(name for name in ours if not ours[name]["is_same"]) == "Torch.mul.0.forward"
    first = json.loads(only(out, "diff_analyze_*.json").read_text())
    assert [found["op_name"] for (found,) in first.values()] == ["Torch.mul.0.forward"] * 2
    assert first["rank_0"][0]["data_info"]["input"]["Torch.mul.0.forward.input.1"]["NPU max"] == 3


@pytest.mark.parametrize("spelling", [["overflow_check"], ["-f", "pytorch", "nan_analyze"]])
def test_overflow_check_matches_msprobe(real, out, spelling):
    msprobe(*spelling, "-i", real / "statistics_golden/step0", "-o", out)
    assert not out.exists()
    msprobe(*spelling, "-i", real / "statistics_infinite/step0", "-o", out)
    ours = json.loads(only(out, "anomaly_analyze_*.json").read_text())
    assert ours == json.loads(only(real / "reference/overflow", "*.json").read_text())


@pytest.mark.parametrize(("first", "second"), [("all_reduce", "all_reduce"), ("recv", "send")])
def test_overflow_is_traced_to_the_rank_that_sent_it(tmp_path, out, first, second):
    def exchange(value, peer):
        return call([tensor(value), {"type": "int", "value": peer}], [tensor(NAN)])

    write_dump(tmp_path / "rank0", {f"Distributed.{first}.0.forward": exchange(1.0, 1)})
    sender = {
        "Torch.empty.0.forward": call([], [tensor(NAN)]),
        "Torch.split.0.forward": call([tensor()], [[tensor(), tensor(NAN)]]),
        f"Distributed.{second}.0.forward": exchange(NAN, 0),
    }
    parents = {
        "Torch.split.0.forward": ["Module.a.A.forward.0", 3],
        "megatron_micro_step_number": 3,
    }
    write_dump(tmp_path / "rank1", sender, parents=parents)
    msprobe("overflow_check", "-i", tmp_path, "-o", out)
    found = json.loads(only(out, "*.json").read_text())
    assert list(found) == ["rank_1"]
    assert found["rank_1"][0]["construct_info"] == ["Module.a.A.forward.0", "Torch.split.0.forward"]


def test_fuzzy_match_keeps_the_order(runs, out):
    def dump(run, names):
        return write_dump(run, {name: call([], [tensor()]) for name in names.split()})

    golden = dump(
        runs[0], "Torch.a.0.forward Torch.b.0.forward Module.x.B.forward.0 Torch.c.0.forward"
    )
    target = dump(
        runs[1], "Torch.a.4.forward Torch.c.5.forward Torch.b.3.forward Module.x.A.forward.0"
    )
    assert {row["Bench Name"] for row in compared(target, golden, out)} == {"N/A"}
    found = [row["Bench Name"].split(".output")[0] for row in compared(target, golden, out, "-fm")]
    assert found == ["Torch.a.0.forward", "N/A", "Torch.b.0.forward", "Module.x.B.forward.0"]


def mapping(tmp_path, text):
    path = tmp_path / "映射 file.yaml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def test_api_cell_and_data_mappings_across_frameworks(runs, tmp_path, out):
    def two(dtype, first, second):
        return call(
            [tensor(first, dtype=dtype), tensor(second, dtype=dtype)], [tensor(dtype=dtype)]
        )

    names = ("Torch.add.0.forward", "Torch.bar.0.forward", "Module.out.Linear.forward.0")
    golden = write_dump(runs[0], dict.fromkeys(names, two("torch.float32", 1.0, 2.0)))
    data = dict.fromkeys(
        ["Mint.add.0.forward", "Cell.head.Dense.forward.0"], two("Float32", 1.0, 2.0)
    )
    data["Mint.foo.0.forward"] = two("Float32", 2.0, 1.0)
    target = write_dump(runs[1], data, framework="mindspore")
    rows = compared(target, golden, out, "-am", "-cm")
    assert (rows[0]["Bench Name"], rows[0]["Result"]) == ("Torch.add.0.forward.input.0", "pass")
    assert (rows[-1]["Bench Name"], rows[-1]["Result"] == "pass") == ("N/A", False)

    text = "- ms_api: Mint.foo\n  pt_api: Torch.bar\n  ms_args: [0]\n  pt_args: [1]\n"
    text += "  ms_outputs: [0]\n  pt_outputs: [0]\n"
    rows = compared(target, golden, out, "-am", mapping(tmp_path, text))
    expected = ["Torch.bar.0.forward.input.1", "N/A", "Torch.bar.0.forward.output.0"]
    assert [row["Bench Name"] for row in rows[-3:]] == expected
    for text in ("head.Dense: out.Linear\n", "head.Den: out.Lin\nhead.Dense: out.Linear\n"):
        found = partners(compared(target, golden, out, "-cm", mapping(tmp_path, text)))
        assert found["Cell.head.Dense.forward.0.input.1"] == "Module.out.Linear.forward.0.input.1"
    text = "Mint.foo.0.forward.output.0: Torch.add.0.forward.input.1\n"
    found = partners(compared(target, golden, out, "-dm", mapping(tmp_path, text)))
    assert found["Mint.foo.0.forward.output.0"] == "Torch.add.0.forward.input.1"


def test_layer_mapping_pairs_by_place(runs, tmp_path, out):
    def dump(run, api, inner, outer, framework):
        parents = {api: inner, inner: outer, outer: None}
        return write_dump(run, dict.fromkeys(parents, ONE), framework=framework, parents=parents)

    golden = (
        "Torch.mm.7.forward",
        "Module.h.0.self_attn.A.forward.0",
        "Module.h.0.Layer.forward.0",
    )
    target = ("Mint.dot.0.forward", "Cell.net.0.attn.Attn.forward.0", "Cell.net.0.Block.forward.0")
    paths = dump(runs[1], *target, "mindspore"), dump(runs[0], *golden, "pytorch")
    text = "TopLayer:\n  net: h\nBlock:\n  attn: self_attn\nAttn:\n  dot: mm\n"
    found = partners(compared(*paths, out, "-lm", mapping(tmp_path, text)))
    assert [found[name + ".output.0"] for name in target] == [name + ".output.0" for name in golden]
    written = shutil.copy(only(out, "data_mapping_*.yaml"), tmp_path)
    assert partners(compared(*paths, out, "-dm", written)) == found


def dump_of_files(run, suffix, count):
    leaves = [tensor(None, data_name=f"{number}{suffix}") for number in range(count)]
    write_dump(run, {"Torch.f.0.forward": call([], leaves)}, "tensor")
    return [run / "dump_tensor_data" / leaf["data_name"] for leaf in leaves]


def test_pt_files_of_every_kind_equal_their_npy(runs, out):
    base = torch.arange(24.0).reshape(2, 3, 4)
    dtypes = "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 uint8 int16 uint32 int64 bool"
    values = [base.to(getattr(torch, name)) for name in dtypes.split()]
    values += [base.permute(2, 0, 1), base[1, 1:, ::2], base[0, 0].expand(3, 4)]
    values += [torch.nn.Parameter(base), torch.nn.Parameter(base)]
    values[-1].main_grad = None
    files = dump_of_files(runs[0], ".npy", len(values)), dump_of_files(runs[1], ".pt", len(values))
    for value, npy, pt in zip(values, *files, strict=True):
        np.save(npy, value.detach().double().numpy())
        torch.save(value, pt, pickle_protocol=4 if value.dtype == torch.int8 else 2)
    repack(files[1][0], {})
    rows = compared(runs[1], runs[0], out)
    assert [row["EucDist"] for row in rows] == ["0.0"] * len(values)


def repack(path, replacements):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, replacements.get(name.split("/", 1)[1], content))


def test_bad_tensor_files_are_refused_and_never_pass(runs, tmp_path, out):
    class Hostile:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    reasons = ["pickle calls", "one plain tensor", "cut off", "cut off", "damaged", "cannot read"]
    golden, files = (dump_of_files(run, ".pt", len(reasons)) for run in runs)
    for path in golden + files:
        torch.save(torch.ones(2), path)
    repack(files[0], {"data.pkl": pickle.dumps(Hostile(), 2)})
    torch.save({"weight": torch.ones(2)}, files[1])
    files[2].write_bytes(files[2].read_bytes()[:500])
    repack(files[3], {"data/0": bytes(7)})
    repack(files[4], {"data.pkl": b"\x80\x02R."})
    files[5].unlink()
    for row, reason in zip(compared(runs[1], runs[0], out), reasons, strict=True):
        assert (row["Cosine"], row["Result"]) == ("unsupported", "warning")
        assert reason in row["Err_message"]
    assert not (tmp_path / "executed").exists()


def test_a_dump_cut_anywhere_gives_its_whole_entries(runs, out):
    last = call([tensor(-float("inf"), requires_grad=True), None], [{"type": "str", "value": "中"}])
    data = {"Torch.a.0.forward": ONE, "Torch.b.0.forward": last}
    golden, target = (write_dump(run, data) for run in runs)
    text = golden.read_text()
    (runs[1] / "stack.json").write_text('{"Torch.a.0.forward": ["File a.py, line 1"], "Torch.b')
    for word in ('"Torch.b', "-Infi", "tru", "null", "\\u4e"):
        cut = text[: text.rindex(word) + len(word) - 1]
        target.write_bytes(cut.replace("\n", "\r\n").encode("utf-8-sig"))
        rows = compared(target, golden, out)
        assert [row["NPU_Stack_Info"] for row in rows] == ["['File a.py, line 1']", "N/A"]
    done = msprobe("compare", "-tp", golden, "-gp", target, "-o", out / "reverse")
    assert "cut off after 1 whole" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"task": "tensor",\n oops}', "line 2 is not JSON"),
        ("[1]", "does not hold a JSON object"),
        ('{"steps": 3}', 'no "task"'),
        ('{"data": {"a": ' + "[" * 100_000, "nested more than"),
        (json.dumps({"data": {"x.0.debug": tensor(shape=[-1])}}), "shape [-1] is not valid"),
    ],
    ids=["syntax", "list", "other", "deep", "shape"],
)
def test_malformed_dumps_are_named(tmp_path, out, text, message):
    path = tmp_path / "dump.json"
    path.write_text(text)
    error = refused("compare", "-tp", path, "-gp", path, "-o", out)
    assert message in error
    assert str(path) in error


def test_wrong_requests_say_what_to_do(runs, tmp_path, out):
    dump = write_dump(runs[0], {"Torch.a.0.forward": ONE})
    compare = ("compare", "-tp", dump, "-gp", dump, "-o", out)
    assert "requires --backend" in refused(*compare, "--consistent_check")
    assert "is not supported: it needs CANN" in refused(*compare, "-m", "torchair")
    assert "statistic.csv" in refused(*compare, "-m", "atb")
    assert "line 2: " in refused(*compare, "-dm", mapping(tmp_path, "a: b\nc: [d]\n"))
    assert "-tp TARGET -gp GOLDEN" in refused("compare", "-tp", dump)
    assert "no dump.json" in refused("overflow_check", "-i", tmp_path)
    assert "needs a dump" in refused("graph_visualize", "-o", out, "-oc", "--tp", "2", "4")
    config = mapping(tmp_path, "api: [Torch.a]\n")
    assert "for 0 ranks" in refused("merge_result", "-i", tmp_path, "-config", config)
    assert not out.exists()


def test_no_text_becomes_a_formula(runs, out):
    texts = ["=1+1", "@SUM(A1)", "-A1", '+"x",y', "-1.5"]
    data = {"=cmd.f.0.forward": call([{"type": "str", "value": text} for text in texts], [])}
    dump = write_dump(runs[0], data)
    rows = compared(dump, dump, out)
    assert [row["NPU max"] for row in rows] == ["'" + text for text in texts[:-1]] + ["-1.5"]
    assert rows[0]["NPU Name"].startswith("'=cmd")
    msprobe("compare", "-tp", dump, "-gp", dump, "-o", out, "--xlsx")
    assert [row["NPU max"] for row in xlsx_sheets(only(out, "*.xlsx"))["Sheet1"]] == texts


def test_code_mapping_lists_files_and_extends_statistics(tmp_path, out):
    ir = tmp_path / "graph.ir"
    ir.write_text(
        "# IR entry: @main\nsubgraph @main() {\n  %0(y) = PrimFunc_Neg(%para1_x)\n"
        "      : (<Tensor[Float32], (2)>) -> (<Tensor[Float32], (2)>)\n"
        "      # Fullname with scope: (Default/Neg-op1)\n"
        "      # In file net.py:9, 12~14/        y = -x/\n}\n"
    )
    (tmp_path / "npy").mkdir()
    for op in ("op1", "op10"):
        np.save(tmp_path / f"npy/Neg.Default_Neg-{op}.0.0.1{op[2:]}.output.0.Default.npy", [1.0])
    table = tmp_path / "statistic.csv"
    table.write_text("Op Type,Op Name,Slot\r\n\r\nNeg,Default_Neg-op1,0,\r\n", encoding="utf-8-sig")
    for data in (tmp_path / "npy", table, table):
        msprobe("-f", "mindspore", "code_mapping", "--ir", ir, "--dump_data", data, "--output", out)
    source = {"Code Stack": "In file net.py:9/y = -x/", "Scope Name": "Default/Neg-op1"}
    mapped, other = csv_rows(only(out, "code_mapping_*.csv"))
    assert mapped == {"File Path": str(only(tmp_path, "npy/*op1.*")), **source}
    assert other["Scope Name"] == ""
    assert csv_rows(table) == [
        {"Op Type": "Neg", "Op Name": "Default_Neg-op1", "Slot": "0", **source}
    ]


def test_compare_writes_a_row_for_each_measured_pair(real, tmp_path):
    paths = real / "tensor_golden", real / "tensor_scaled"
    sheets = ("--csv", tmp_path / "表 a.csv", "--xlsx", tmp_path / "表 a.xlsx")
    done = numprobe_command("compare", *paths, *sheets, "--calls", "--json", "-")
    assert done.returncode == 1, done.stderr
    errors = [measured["error_out"] for measured in json.loads(done.stdout)["calls"]]
    assert [float(row["error_out"]) for row in csv_rows(sheets[1])] == errors
    rows = xlsx_sheets(sheets[3])["calls"]
    assert [row["error_out"] for row in rows] == pytest.approx(errors)
    assert next(row["entry"] for row in rows if row["culprit"]) == "Torch.mul.0.forward"


def test_a_far_off_module_that_cannot_be_blamed_is_no_pass(tmp_path):
    def dump(name, norm):
        sizes = {"shape": (100,), "dtype": "torch.bfloat16", "Max": 3.0, "Min": -3.0, "Mean": 0.0}
        result = tensor(**sizes, Norm=norm)
        entry = call([tensor(**sizes, Norm=5.0 if norm == 10 else 5.03)], [result])
        return write_dump(tmp_path / name, {"Module.fc.Linear.forward.0": entry})

    verdicts = [
        numprobe.compare(dump(f"golden{norm}", 10.0), dump(f"target{norm}", norm)).verdict
        for norm in (10.05, 11.0, 20.0)
    ]
    assert verdicts == ["equivalent", "incomparable", "diverged"]
