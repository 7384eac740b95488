"""Settings in runs, scripts and packs."""

import json
import random
import sys
import zipfile

import pytest
import torch

import numprobe
from command import numprobe_command, shown
from toys import batch, train, transformer

SCRIPT = r"""#!/bin/bash
export NCCL_ALGO=Ring HF_TOKEN=hf_private  # --commented 1
LR=${LR:-1e-4}; LAYERS=2
if [ -n "$BIG" ]; then
  NAME='my run'
fi
GPT_ARGS="
    --num-layers $LAYERS \
    --bf16 \
    --lr=${LR}
"
MORE=(
    --clip-grad -1.0  # A comment.
    --split 90 5 5
)
MORE+=(--api-key private --max-tokens 7)
cat > note.txt <<END
python old.py --lr 5
END
mkdir --parents $(touch ran)
torchrun --nproc_per_node 2 train.py $GPT_ARGS "${MORE[@]}" \
    --name "$NAME" --steps $((LAYERS * 2)) 2>&1 | tee --append log
"""
YAML = """
optimizer: {<<: {learning_rate: 0.0001}, max_grad_norm: -1}
model: {num_hidden_layers: 3, compute_dtype: bfloat16}
data: {split: [90, 5, 5], max_tokens: 7}
"""


def differences(result):
    return {(d["key"], d["golden"], d["target"]) for d in result.configuration}


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "训练 run.sh").write_text(SCRIPT.replace("\n", "\r\n"), encoding="utf-8-sig")
    return tmp_path / "训练 run.sh"


def test_a_script_is_read_and_not_run(script, tmp_path):
    (tmp_path / "job.YAML").write_text(YAML)
    assert differences(numprobe.compare_configurations(script, tmp_path / "job.YAML")) == {
        ("model.num_hidden_layers", "2", "3"),
        ("nproc_per_node", "2", None),
        ("name", "my run", None),
        ("api-key", "(withheld #d206c1)", None),
        ("steps", "4", None),
    }
    assert not (tmp_path / "ran").exists()


def test_packs_hold_no_secret_and_pair_npu_with_gpu_variables(script, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "private")
    assert numprobe_command("config", "pack", "-o", "gpu.zip", script).returncode == 0
    with zipfile.ZipFile("gpu.zip") as pack:
        assert not any(b"private" in pack.read(name) for name in pack.namelist())
    script.write_text(SCRIPT.replace("NCCL_ALGO=Ring", "HCCL_ALGO=tree").replace("1e-4", "0.0001"))
    numprobe.pack_configuration("npu.zip", files=script)
    done = numprobe_command("config", "compare", "gpu.zip", "npu.zip")
    assert done.returncode == 1
    assert "1 setting" in done.stdout and "HCCL_ALGO (NCCL_ALGO): tree in the target" in done.stdout


def test_packs_hold_first_weights_batches_and_random_calls(tmp_path):
    def job(name, seed=0, data=0, draws=1):
        calls = numprobe.RandomCalls()
        model = transformer(seed, layers=1)
        numprobe.pack_configuration(tmp_path / name, model, random_calls=calls)
        for _ in range(draws):
            random.randint(0, 9)
        for step in range(4):
            model(batch(step * (1 + data)))
        return numprobe.compare_configurations(tmp_path / "golden.zip", tmp_path / name)

    original = torch.randint
    assert job("golden.zip").verdict == job("same.zip").verdict == "identical"
    assert {d["section"] for d in job("seed.zip", seed=1).configuration} == {"weight", "random"}
    assert [d["key"] for d in job("data.zip", data=1).configuration] == [
        "step1 rank0 args.0",
        "step2 rank0 args.0",
    ]
    assert [(d["golden"], d["target"]) for d in job("draws.zip", draws=2).configuration] == [
        ("1", "2")
    ]
    assert torch.randint is original


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.sh", "A=xx\n" + "A=$A$A\n" * 40, "expand to over"),
        ("a.sh", "python t.py --a " + "${A:-" * 99 + "}" * 99, "nested"),
        ("a.sh", "ls", "no command"),
        ("a.yaml", "a: [1", "line 1"),
        ("a.yaml", "a: &a [*a]", "nested"),
        ("a.zip", "text", "not a zip"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        numprobe.compare_configurations(tmp_path / name, tmp_path / name)


def test_compare_shows_the_settings_that_could_explain_its_verdict(runs, monkeypatch):
    def job(run, seed, rate, *words):
        monkeypatch.setattr(sys, "argv", ["train.py", "--output-dir", str(run), *words])
        model = transformer(seed)
        train(run, model, optimizer=torch.optim.SGD(model.parameters(), rate), overwrite=True)

    def explaining():
        result = numprobe.compare(*runs)
        return {(d["section"], d["key"]) for d in result.configuration if d["may_explain"]}

    job(runs[0], 0, 0.1, "--hub-token=private", "--url", "https://me:private@host")
    assert "private" not in str(shown(runs[0])["facts"])
    job(runs[0], 0, 0.1)
    job(runs[1], 1, 0.2)
    assert explaining() == {("seed", "torch")}
    job(runs[1], 0, 0.2, "--fast")
    assert explaining() == {("optimizer", "lr"), ("argument", "fast")}
    assert "optimizer lr: 0.2 in the target, 0.1 in the golden run" in str(numprobe.compare(*runs))


def test_what_only_running_a_script_would_tell_is_never_passed(tmp_path):
    def verdict(*texts):
        for name, text in zip("ab", texts, strict=True):
            (tmp_path / f"{name}.sh").write_text(f"{text}\npython train.py --size $N")
        return numprobe.compare_configurations(tmp_path / "a.sh", tmp_path / "b.sh").verdict

    assert verdict("N=$((2 * (3 + 1)))", "N=8") == "identical"
    assert verdict("source common.sh", "source common.sh") == "incomparable"
    branches = "; if [ $S = a ]; then N=1; else N=2; fi"
    assert verdict("S=a" + branches, "S=b" + branches) == "diverged"


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".sh", "torchrun train.py recipe_{}.yaml --steps 9"),
        (".sh", "python train.py --override depth={} --override width=8"),
        (".sh", "python tokenize.py --vocabulary {}\npython train.py --vocabulary 3"),
        (".sh", "cp shard{}.bin data.bin\npython train.py --steps 9"),
        (".sh", "python train.py --api-key private{}"),
        (".yaml", "steps: 9\n---\nwarmup: {}"),
        (".yaml", "label_key: private{}"),
    ],
)
def test_no_difference_between_two_files_is_passed(tmp_path, suffix, text):
    files = [tmp_path / f"{name}{suffix}" for name in ("first", "same", "other")]
    for file, number in zip(files, (1, 1, 2), strict=True):
        file.write_text(text.format(number))
    assert numprobe_command("config", "compare", files[0], files[1]).returncode == 0
    done = numprobe_command("config", "compare", files[0], files[2])
    assert done.returncode == 1
    assert "private" not in done.stdout


def test_json_is_read_as_json_and_as_the_same_yaml(tmp_path):
    settings = {"name": "run \U0001f680", "lr": 0.001, "on": True, "betas": [0.9, 0.95], "x": None}
    (tmp_path / "a.json").write_text(json.dumps(settings, indent="\t"))
    (tmp_path / "a.yaml").write_text(json.dumps(settings, ensure_ascii=False))
    (tmp_path / "b.json").write_text(json.dumps(settings | {"name": "run \U0001f681"}))
    for other, status in (("a.yaml", 0), ("b.json", 1)):
        done = numprobe_command("config", "compare", tmp_path / "a.json", tmp_path / other)
        assert done.returncode == status, done.stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{"name": "导出"}'.encode("gbk"), "such as GBK. Save it as UTF-8"),
        ("a.yaml", b"a: [" + b"1," * 3_000_000 + b"1]", "over 1,000,000 values"),
        ("a.json", b'{"a":' * 99_999 + b"1" + b"}" * 99_999, "nested over 32 deep"),
    ],
    ids=["gbk", "large", "deep"],
)
def test_a_file_past_the_limits_is_refused_by_name(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    done = numprobe_command("config", "compare", tmp_path / name, tmp_path / name)
    assert done.returncode == 2
    assert name in done.stderr
    assert cause in done.stderr
