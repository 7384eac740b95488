"""Runs of other batching, compared token by token."""

import copy
import json
import random
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import numprobe
from bench.tokens import serving
from command import numprobe_command, strict_json
from language_models import bert, llama, recorded, sequences_of
from toys import alter_output

SEQUENCES = sequences_of([14, 9, 11, 9])


def compared(runs, model, golden, target, faulty=None, sequences=SEQUENCES, **options):
    recorded(runs[0], model, golden, sequences, **options)
    recorded(runs[1], faulty or model, target, sequences, **options)
    return numprobe.compare(*runs)


def place_of(result):
    assert result.verdict == "diverged", result
    return result.culprit.module, result.culprit.token["sequence"], result.culprit.token["position"]


def decoded(model, sequences):
    serving.decoded(model, sequences, 4)


def right_padded_without_a_mask(model, sequences):
    model(serving.padded(sequences, "right")["input_ids"])


def left_padded_without_positions(model, sequences):
    model(**serving.padded(sequences, "left") | {"position_ids": None})


WAYS = [
    serving.one_by_one,
    serving.left_padded,
    serving.packed,
    serving.in_chunks,
    decoded,
    right_padded_without_a_mask,
    left_padded_without_positions,
]


@pytest.mark.parametrize("seed", range(24))
def test_any_two_ways_pass_and_place_a_fault_at_its_token(runs, seed):
    chance = random.Random(seed)
    model = llama(seed=seed)
    sequences = sequences_of([chance.randint(6, 20) for _ in range(chance.randint(1, 5))], seed)
    golden, target = chance.sample(WAYS, 2)
    order = chance.sample(sequences, len(sequences))
    level = chance.choice(["operator", "module"])
    recorded(runs[0], model, golden, sequences, level=level)
    recorded(runs[1], model, target, order, level=level)
    result = numprobe.compare(*runs)
    assert result.verdict in ("equivalent", "identical"), result
    if len(sequences) > 1:
        assert result.tokens["compared"] == sum(map(len, sequences))

    layer, number = chance.randrange(3), chance.randrange(len(sequences))
    bad_id = sequences[number][chance.randrange(len(sequences[number]))]
    given = []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, args: given.append(args[0]))
    alter_output(
        model.model.layers[layer].mlp, lambda y: y * (1 + 0.01 * (given[-1] == bad_id))[..., None]
    )
    recorded(runs[1], model, target, order, level=level)
    first = next(
        (i, ids.tolist().index(bad_id)) for i, ids in enumerate(sequences) if bad_id in ids
    )
    assert place_of(numprobe.compare(*runs)) == (f"model.layers.{layer}.mlp", *first)


@pytest.mark.parametrize("summaries", ["auto", "operators"])
@pytest.mark.parametrize("level", ["operator", "module"])
def test_every_way_of_summarising_gives_the_same_rows(runs, summaries, level):
    model = llama(1, hidden_size=40)
    recorded(runs[0], model, serving.one_by_one, SEQUENCES)
    recorded(runs[1], model, decoded, SEQUENCES, summaries=summaries, level=level)
    result = numprobe.compare(*runs)
    assert (result.verdict, result.tokens["compared"]) == ("equivalent", 43), result
    assert result.outcome["error"] < 1e-5


def test_the_errors_of_the_logits_are_near_the_true_ones(runs):
    model, ids = llama(), SEQUENCES[0][None]
    golden = recorded(runs[0], model, lambda m: m(ids).logits)
    target = recorded(runs[1], model.bfloat16(), lambda m: m(ids).logits)
    true = ((target - golden).norm(dim=-1) / golden.norm(dim=-1))[0].tolist()
    logits = numprobe.compare(*runs).tokens["logits"]
    assert [one["position"] for one in logits] == [*range(14)]
    assert all(0.4 < one["error"] / error < 1.8 for one, error in zip(logits, true, strict=True))


def test_a_shared_prefix_is_computed_once(runs):
    model, (prefix, *rests) = llama(), sequences_of([10, 5, 5, 5])
    whole = [torch.cat([prefix, rest]) for rest in rests]

    def shared(model, _):
        cache = model(prefix[None]).past_key_values
        cache.batch_repeat_interleave(3)
        model(torch.stack(rests), past_key_values=cache)

    result = compared(runs, model, serving.one_by_one, shared, sequences=whole)
    assert (result.verdict, result.tokens["compared"]) == ("equivalent", 25), result
    assert numprobe.compare(*runs[::-1]).verdict == "equivalent"


def test_sequences_that_sampling_parts_are_compared_up_to_there(runs):
    model = llama()
    for path, seed in zip(runs, (1, 2), strict=True):
        torch.manual_seed(seed)
        recorded(path, model, lambda m: serving.generated(m, SEQUENCES, 8, do_sample=True, top_k=2))
    result = numprobe.compare(*runs)
    assert result.verdict == "equivalent", result
    assert result.tokens["parted"]
    assert all(
        one["position"] >= len(SEQUENCES[one["sequence"]]) for one in result.tokens["parted"]
    )
    assert "were compared up to there" in result.notes[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda all_: all_[:3],
        lambda all_: [all_[0][:8], *all_[1:]],
        lambda all_: [all_[0].index_fill(0, torch.tensor(5), 7), *all_[1:]],
        lambda all_: [all_[0].index_fill(0, torch.tensor(13), 7), *all_[1:]],
    ],
    ids=["a lost sequence", "truncation", "another id", "another last id"],
)
def test_other_tokens_never_pass(runs, change):
    result = compared(
        runs, llama(), serving.one_by_one, lambda m, s: serving.left_padded(m, change(s))
    )
    assert result.verdict == "incomparable"
    assert "given other tokens" in result.summary


def test_a_first_token_that_only_one_run_adds_is_named(runs):
    def with_first_token(model, sequences):
        serving.left_padded(model, [torch.cat([torch.tensor([1]), one]) for one in sequences])

    result = compared(runs, llama(), serving.one_by_one, with_first_token)
    assert place_of(result) == ("model.layers.0.self_attn", 0, 0)
    assert "In the target it follows id 1" in result.culprit.reason


def interleaved(model, sequences, order):
    """Decodes all sequences in one flat batch, which does not say which token is whose."""
    for step in range(len(sequences[0])):
        model(
            torch.stack([sequences[i][step] for i in order(step)])[None],
            torch.tensor(order(step)),
            step,
        )


class Recurrent(nn.Module):
    """Its state is that of the sequence in each slot, which it takes as a float."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.cell, self.head = (
            nn.Embedding(200, 32),
            nn.GRUCell(32, 32),
            nn.Linear(32, 20),
        )

    def forward(self, ids, slots, step):
        self.state = torch.zeros(len(slots), 32) if step == 0 else self.state
        self.state[slots] = hidden = self.cell(self.embedding(ids[0]), self.state[slots])
        return self.head(hidden)


def test_sequences_can_be_stated_where_neither_run_tells_them(runs, tmp_path):
    model, sequences = Recurrent(), sequences_of([6, 6, 6])
    recorded(runs[0], model, interleaved, sequences, lambda step: [0, 1, 2])
    recorded(
        runs[1], model, interleaved, sequences, lambda step: [(step + i) % 3 for i in range(3)]
    )
    result = numprobe.compare(*runs, sequences=sequences)
    assert (result.verdict, result.tokens["sequences"], result.tokens["compared"]) == (
        "equivalent",
        3,
        18,
    ), result

    file = tmp_path / "序列 1.json"
    file.write_text(
        "\ufeff" + json.dumps([one.tolist() for one in sequences], indent=1).replace("\n", "\r\n")
    )
    assert numprobe_command("compare", *runs, "--sequences", file).returncode == 0
    file.write_text('[[1, 2], [3, "x"]]')
    done = numprobe_command("compare", *runs, "--sequences", file)
    assert (done.returncode, "sequence 1: write a list of token ids" in done.stderr) == (2, True)


def test_an_encoder_pairs_each_sequence_with_its_own(runs):
    sequences = [torch.cat([torch.tensor([1]), one]) for one in SEQUENCES]
    sequences.append(sequences[0][:7])

    def alone(model, sequences):
        for ids in sequences:
            model(ids[None])

    def together(model, sequences, has_mask=True):
        batch = serving.padded(sequences[::-1], "right")
        model(batch["input_ids"], batch["attention_mask"] if has_mask else None)

    assert compared(runs, bert(), alone, together, sequences=sequences).verdict == "equivalent"
    result = compared(
        runs, bert(), alone, lambda *given: together(*given, False), sequences=sequences
    )
    assert place_of(result) == ("bert.encoder.layer.0.attention.self", 1, 0)


def test_a_fault_in_backward_is_placed_among_micro_batches(runs):
    model = llama()
    faulty = copy.deepcopy(model)
    alter_output(faulty.model.layers[1].mlp, lambda y: y * 1.05 - (y * 0.05).detach())
    whole, parts = (lambda m, s, n=n: serving.accumulated(m, s, n) for n in (1, 2))
    result = compared(runs, model, whole, parts, faulty)
    assert (result.culprit.module, result.culprit.phase) == ("model.layers.1.mlp", "backward"), (
        result
    )


def test_each_step_of_a_training_is_aligned_by_itself(runs):
    def train(model, sequences, parts, rate):
        optimizer = torch.optim.AdamW(model.parameters(), rate)
        for _ in range(3):
            serving.accumulated(model, sequences, parts)
            optimizer.step()

    for rate, verdict in ((1e-3, "equivalent"), (1.2e-3, "diverged")):
        recorded(runs[0], llama(), train, SEQUENCES, 1, 1e-3)
        recorded(runs[1], llama(), train, SEQUENCES, 4, rate)
        result = numprobe.compare(*runs)
        assert result.verdict == verdict, result
    assert (result.culprit.cause, result.culprit.phase) == ("argument", "optimizer")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", ["operator", "module"])
def test_a_flip_excuses_its_token_and_not_a_faulty_expert(runs, seed, level):
    model = llama(4, seed, "Mixtral", num_local_experts=8, initializer_range=0.05)
    sequences = sequences_of([60, 70, 80, 50], seed)
    narrow = copy.deepcopy(model).bfloat16()
    result = compared(
        runs, model, serving.left_padded, serving.left_padded, narrow, sequences, level=level
    )
    assert (result.verdict, result.tokens["flips"] > 0) == ("equivalent", True), result

    def scale_one_expert(experts, args, output):
        _, chosen, _ = args
        return output * torch.where((chosen == 3).any(-1, keepdim=True), 1.12, 1).to(output.dtype)

    narrow.model.layers[2].mlp.experts.register_forward_hook(scale_one_expert)
    recorded(runs[1], narrow, serving.left_padded, sequences, level=level)
    assert place_of(numprobe.compare(*runs))[0] == "model.layers.2.mlp.experts"


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(64, 4)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(4))
        self.wiring = [0, 1, 2, 3]

    def forward(self, x):
        chosen, result = self.router(x).topk(2).indices, torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            takes = (torch.tensor(self.wiring)[chosen] == number).any(-1)
            if takes.any():
                result[takes] += expert(x[takes])
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("level", ["operator", "module"])
def test_experts_that_take_only_their_tokens_are_followed(runs, dtype, level):
    model = llama()
    for layer in model.model.layers:
        layer.mlp = Experts()
    result = compared(runs, model.to(dtype), serving.one_by_one, decoded, level=level)
    assert result.verdict == "equivalent", result
    assert dtype == torch.bfloat16 or result.tokens["flips"] == 0
    faulty = copy.deepcopy(model)
    faulty.model.layers[1].mlp.wiring = [0, 1, 2, 2]
    result = compared(runs, model, serving.one_by_one, decoded, faulty, level=level)
    assert place_of(result)[0] == "model.layers.1.mlp"


@pytest.mark.parametrize("seed", range(4))
def test_ids_may_be_sequence_by_batch(runs, seed):
    class Transposed(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.model, self.lm_head = inner.model, inner.lm_head

        def forward(self, ids):
            return self.lm_head(self.model(ids.T).last_hidden_state.transpose(0, 1))

    model, ids = llama(), torch.stack(sequences_of([32] * 4, seed))
    recorded(runs[0], model, lambda m: m(ids))
    recorded(runs[1], Transposed(model), lambda m: m(ids.T.contiguous()))
    result = numprobe.compare(*runs)
    assert (result.verdict, result.tokens["sequences"]) == ("equivalent", 4), result


def test_a_router_that_chooses_otherwise_is_no_tie(runs):
    model = llama(2, kind="Mixtral", num_local_experts=8)
    faulty = copy.deepcopy(model)
    alter_output(faulty.model.layers[1].mlp.gate, lambda out: (*out[:2], (out[2] + 1) % 8))
    result = compared(runs, model, serving.one_by_one, serving.packed, faulty, level="module")
    assert place_of(result) == ("model.layers.1.mlp.gate", 0, 0)


def test_a_nan_in_a_token_is_placed_and_one_in_padding_is_not(runs):
    model = llama()
    faulty = copy.deepcopy(model)
    alter_output(faulty.lm_head, lambda y: y.index_fill(1, torch.tensor(0), torch.nan))
    assert place_of(compared(runs, model, serving.one_by_one, serving.left_padded, faulty)) == (
        "lm_head",
        0,
        0,
    )
    faulty = copy.deepcopy(model)
    alter_output(
        faulty.lm_head,
        lambda y: torch.cat([y[:1], y[1:].index_fill(1, torch.tensor(0), torch.nan)]),
    )
    assert (
        compared(runs, model, serving.one_by_one, serving.left_padded, faulty).verdict
        == "equivalent"
    )


def test_without_rows_the_report_says_to_record_them(runs):
    result = compared(runs, llama(), serving.one_by_one, serving.left_padded, tokens=False)
    assert result.verdict != "equivalent"
    assert (result.tokens, "--tokens" in str(result)) == (None, True)
    with pytest.raises(ValueError, match="recorded with --tokens"):
        numprobe.compare(*runs, sequences=SEQUENCES)
    with pytest.raises(ValueError, match="tokens needs the level"):
        numprobe.record(runs[0], tokens=True, level="structure")


def test_rows_do_not_change_the_run(runs):
    def gradients(model, sequences):
        serving.accumulated(model, sequences, 2)
        return [parameter.grad for parameter in model.parameters()]

    plain = gradients(llama(), SEQUENCES)
    assert all(map(torch.equal, plain, recorded(runs[0], llama(), gradients, SEQUENCES)))
    recorded(runs[1], llama(), gradients, SEQUENCES, tokens=False)
    assert numprobe.compare(*runs).verdict == "identical"


def test_the_stored_sample_of_rows_compares(runs):
    model = nn.Sequential(nn.Embedding(6, 20), nn.Tanh())
    model[0].weight.data = torch.arange(120.0).reshape(6, 20).sin()
    recorded(runs[0], model, lambda m: [m(torch.tensor([ids])) for ids in ([4, 5, 1], [1, 2, 3])])
    result = numprobe.compare(Path(__file__).parents[1] / "data/rows", runs[0])
    assert (result.verdict, result.tokens["compared"]) == ("equivalent", 6), result


SCRIPT = """
import sys, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 32), nn.GELU(sys.argv[2]))
for part in torch.randint(50, (4, 9)).chunk(int(sys.argv[1])):
    model(part)
"""


def test_a_script_is_recorded_with_rows_across_its_steps(runs):
    def run(path, *arguments):
        options = ["-o", path, "--overwrite", "--tokens"]
        done = numprobe_command("run", *options, "--", sys.executable, "-c", SCRIPT, *arguments)
        assert done.returncode == 0, done.stderr

    run(runs[0], 1, "none")
    run(runs[1], 4, "tanh")
    done = numprobe_command("compare", *runs, "--json", "-")
    culprit = strict_json(done.stdout)["culprit"]
    assert (done.returncode, culprit["module"], culprit["op"]) == (1, "2", "aten.gelu")
    assert culprit["token"] == {"sequence": 0, "position": 0}
