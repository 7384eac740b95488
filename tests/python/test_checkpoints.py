"""`compare` on weights that the real libraries saved."""

import os
import random
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.distributed import checkpoint

import numprobe
from command import numprobe_command, torchrun
from msprobe_dumps import csv_rows
from toys import transformer


@pytest.fixture
def golden(tmp_path):
    torch.save(transformer().state_dict(), tmp_path / "权重 golden.pt")
    return tmp_path / "权重 golden.pt"


def against(golden, state, **options):
    save_file({k: v.contiguous() for k, v in state.items()}, golden.with_name("target.safetensors"))
    return numprobe.compare(golden, golden.with_name("target.safetensors"), **options)


def test_every_form_of_the_same_weights(golden, tmp_path):
    model = transformer()
    optimizer = torch.optim.Adam(model.parameters())
    wrapped = {f"module.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save(
        {"state_dict": wrapped, "optimizer": optimizer.state_dict(), "seen": {1}},
        tmp_path / "a.ckpt",
    )
    torch.save(model, tmp_path / "module.PTH", pickle_protocol=4)
    torch.save(model.state_dict(), tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    for name in ("a.ckpt", "module.PTH", "old.bin"):
        result = numprobe.compare(golden, tmp_path / name)
        assert (result.verdict, result.coverage["compared"]) == ("identical", len(wrapped)), result
    assert against(golden, model.bfloat16().state_dict()).verdict == "equivalent"


def test_sharded_safetensors_with_a_tied_weight(tmp_path):
    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=2, n_head=2, n_positions=8)
    model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(tmp_path / "hub", max_shard_size="8KB")
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    result = numprobe.compare(tmp_path / "hub", tmp_path / "pytorch_model.bin")
    assert result.verdict == "identical", result
    assert [row["target"] for row in result.parameters if row["tied_to"]] == ["lm_head.weight"]
    shards = sorted((tmp_path / "hub").glob("*.safetensors"))
    shards[1].unlink()
    with pytest.raises(ValueError, match=shards[1].name):
        numprobe.compare(tmp_path / "hub", tmp_path / "pytorch_model.bin")


def test_distance_cosine_and_what_only_one_side_has(golden, tmp_path):
    state = transformer().state_dict()
    before = state["head.weight"].double()
    state["head.weight"] = state["head.weight"] + 0.01 * torch.randn(50, 32)
    state["extra.weight"] = torch.randn(3, 3)
    del state["head.bias"]
    result = against(golden, state)
    assert [(c.parameter, c.cause) for c in result.culprits] == [
        ("head.weight", "weight"),
        ("extra.weight", "one-sided"),
        ("head.bias", "one-sided"),
    ]
    numprobe_command(
        "compare", golden, tmp_path / "target.safetensors", "--csv", tmp_path / "a.csv"
    )
    (row,) = (row for row in csv_rows(tmp_path / "a.csv") if row["target"] == "head.weight")
    after = state["head.weight"].double()
    assert float(row["distance"]) == pytest.approx((after - before).norm().item())
    assert float(row["cosine"]) == pytest.approx(
        torch.cosine_similarity(after.flatten(), before.flatten(), 0).item()
    )


def test_renamed_and_transposed_weights_are_recognised(golden):
    def ported(name):
        return "net." + name.replace("blocks", "h").replace("up", "fc1").replace("norm", "ln")

    state = transformer().state_dict()
    turned = {ported(k): (v.t() if "blocks" in k else v).half() for k, v in state.items()}
    result = against(golden, turned)
    assert result.verdict == "equivalent", result
    assert all(row["target"] == ported(row["golden"]) for row in result.parameters)
    assert sum(row["transposed"] for row in result.parameters) == 12

    name = "blocks.1.attention.out.weight"
    assert against(golden, turned | {ported(name): state[name]}).culprit.parameter == ported(name)
    swapped = {
        k.replace("h.0", "h.x").replace("h.1", "h.0").replace("h.x", "h.1"): v
        for k, v in turned.items()
    }
    assert against(golden, swapped).culprit.cause == "wiring"
    culprit = against(golden, state | {name: state[name].t()}).culprit
    assert culprit.parameter == name and "transpose" in culprit.reason


def test_a_mapping_pairs_what_has_changed_beyond_recognition(golden, tmp_path):
    state = {k.replace("head", "out"): v for k, v in transformer().state_dict().items()}
    state["out.weight"], state["out.bias"] = torch.randn(50, 32), torch.randn(50)
    (tmp_path / "map.yaml").write_text("out: head")
    assert "one-sided" in {c.cause for c in against(golden, state).culprits}
    assert {c.cause for c in against(golden, state, mapping=tmp_path / "map.yaml").culprits} == {
        "weight"
    }


@pytest.mark.parametrize("layout", ["megatron tp", "megatron pp"])
def test_megatron_in_other_layouts(trained_on_ranks, layout):
    result = numprobe.compare(trained_on_ranks / "megatron", trained_on_ranks / layout)
    assert (result.verdict, result.coverage["compared"]) == ("identical", 53), result


def test_the_shards_of_a_gated_layer_hold_both_of_its_halves(tmp_path):
    gate, up, down = torch.randn(8, 4), torch.randn(8, 4), torch.randn(4, 8)
    names = "decoder.layers.0.mlp.linear_fc1.weight", "decoder.layers.0.mlp.linear_fc2.weight"
    torch.save(dict(zip(names, (torch.cat([gate, up]), down), strict=True)), tmp_path / "whole.pt")
    for rank in range(2):
        parts = torch.cat([gate.chunk(2)[rank], up.chunk(2)[rank]]), down.chunk(2, 1)[rank]
        (tmp_path / f"tp/mp_rank_0{rank}").mkdir(parents=True)
        state = {"model": dict(zip(names, parts, strict=True))}
        torch.save(state, tmp_path / f"tp/mp_rank_0{rank}/model_optim_rng.pt")
    assert numprobe.compare(tmp_path / "whole.pt", tmp_path / "tp").verdict == "identical"


def test_a_pickle_is_never_executed(golden, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": transformer().state_dict(), "trap": Trap()}, tmp_path / "trap.pt")
    assert numprobe.compare(golden, tmp_path / "trap.pt").verdict == "identical"
    assert not (tmp_path / "ran").exists()


def test_a_file_cut_anywhere_is_refused_by_its_name(golden, tmp_path):
    against(golden, transformer().state_dict())
    for source in (golden, tmp_path / "target.safetensors"):
        whole, cut = source.read_bytes(), tmp_path / f"cut{source.suffix}"
        for size in [0, *random.Random(0).sample(range(len(whole)), 20)]:
            cut.write_bytes(whole[:size])
            with pytest.raises(ValueError, match=r"cut\.\w+: it (is cut off|was not written)"):
                numprobe.compare(golden, cut)


def test_the_chunks_of_a_distributed_checkpoint_are_joined(golden, tmp_path):
    folder = tmp_path / "分片 dcp"
    job = Path(__file__).with_name("distributed_checkpoint_job.py")
    subprocess.run(torchrun(job, folder), check=True, timeout=240)
    state = transformer().state_dict()
    result = numprobe.compare(golden, folder)
    assert (result.verdict, result.coverage["compared"]) == ("identical", len(state)), result
    state["head.weight"][-1] += 1
    against(golden, state)
    result = numprobe.compare(golden.with_name("target.safetensors"), folder / "__1_0.distcp")
    assert (result.verdict, result.culprit.module) == ("diverged", "head")
    (folder / "__1_0.distcp").write_bytes((folder / "__1_0.distcp").read_bytes()[:-2000])
    result = numprobe.compare(golden, folder)
    assert result.verdict not in ("identical", "equivalent")
    assert "__1_0.distcp is cut off" in str(result)
    (folder / ".metadata").unlink()
    with pytest.raises(ValueError, match=r"\.metadata, which says"):
        numprobe.compare(golden, folder)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_flat_distributed_checkpoint_keeps_its_names(tmp_path):
    state = {"model.norm.weight": torch.rand(3).bfloat16(), "lm_head.weight": torch.rand(2, 3).t()}
    state |= {"scale": torch.tensor(2.0), "none": torch.ones(0)}
    torch.save(state, tmp_path / "whole.pt")
    checkpoint.save(state, checkpoint_id=tmp_path / "iter_0000007")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("7")
    assert numprobe.compare(tmp_path / "whole.pt", tmp_path).verdict == "identical"
