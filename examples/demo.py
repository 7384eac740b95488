"""Compares GPT-2 with a faithful bfloat16 port, and with one that has a planted fault."""

from __future__ import annotations

import argparse
import copy
import sys
from pathlib import Path

import torch
import transformers

import numprobe

TEXT = "A port is finished when its numbers agree with the original, and not a day sooner."
FAULTY_MODULE = "transformer.h.3.ln_2"


def load(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    try:
        tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
        return transformers.AutoModelForCausalLM.from_pretrained(name), tokens.input_ids
    except (OSError, RuntimeError) as error:
        print(
            f"{name} is out of reach ({type(error).__name__}); using a small seeded GPT-2 instead."
        )
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=256, n_embd=128, n_layer=6, n_head=4)
        return transformers.GPT2LMHeadModel(config).eval(), torch.tensor([list(TEXT.encode())])


def record(path: Path, model: torch.nn.Module, tokens: torch.Tensor) -> Path:
    with numprobe.record(path, model, overwrite=True):
        loss = model(tokens, labels=tokens).loss
        loss.backward()
    print(f"Recorded {path}: loss {loss.item():.4f}")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a GPT-2 on the hub or disk"
    )
    parser.add_argument("--folder", type=Path, default=Path("runs/demo"))
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    model, tokens = load(arguments.model)
    port, faulty = (copy.deepcopy(model).bfloat16() for _ in range(2))
    faulty.get_submodule(FAULTY_MODULE).eps = 1e-6
    golden = record(arguments.folder / "golden", model, tokens)
    targets = {
        "The bfloat16 port": record(arguments.folder / "bfloat16", port, tokens),
        f"The same with a wrong epsilon in {FAULTY_MODULE}": record(
            arguments.folder / "faulty", faulty, tokens
        ),
    }
    results = []
    for title, target in targets.items():
        results.append(numprobe.compare(golden, target, html=target.with_suffix(".html")))
        print(f"\n{title}:\n$ numprobe compare {golden} {target}\n{results[-1]}")
    print(f"\nOpen {target.with_suffix('.html')} in a browser to explore that.")
    blamed = [result.culprit and result.culprit.module for result in results]
    return 0 if blamed == [None, FAULTY_MODULE] else 1


if __name__ == "__main__":
    sys.exit(main())
