"""``torchrun ... -m numprobe compare|nan``, for traces that stay on each node's disk."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from numprobe import _native
from numprobe.adapter import rank_from_environment
from numprobe.options import encode


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="torchrun ... -m numprobe", description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    compare, nan = commands.add_parser("compare"), commands.add_parser("nan")
    compare.add_argument("runs", nargs=2, type=Path, metavar="RUN", help="golden, then target")
    compare.add_argument("--ranks")
    compare.add_argument("--mapping", type=Path)
    compare.add_argument("--exact", action="store_true")
    compare.add_argument("--html", type=Path)
    nan.add_argument("runs", nargs=1, type=Path, metavar="RUN")
    nan.set_defaults(ranks=None, mapping=None, exact=False, html=None)
    for command in (compare, nan):
        command.add_argument("--steps")
        command.add_argument("--json", type=Path, help="write the result to this file")
        command.add_argument(
            "--patience", type=float, default=60, help="seconds until a silent worker is lost"
        )
    given = parser.parse_args()
    if "MASTER_ADDR" not in os.environ:
        parser.error("Start this with torchrun. On one machine, use the command `numprobe`.")
    return given


def main() -> int:
    given = _arguments()
    from numprobe.torch.mailbox import Mailbox

    worker, workers = rank_from_environment("RANK", "WORLD_SIZE")
    choice = encode({"steps": given.steps, "ranks": given.ranks})
    try:
        with Mailbox(worker, workers, given.patience) as mail:
            data, report, code = _native.analyse_together(
                given.runs, choice, given.mapping, given.exact, given.html, worker, workers, mail
            )
        if worker > 0:
            return 0
        print(report, end="", flush=True)
        if given.json is not None:
            given.json.write_text(data, encoding="utf-8")
    except (OSError, RuntimeError, ValueError) as error:
        print(f"numprobe: {error}", file=sys.stderr)
        return 2
    return code


if __name__ == "__main__":
    sys.exit(main())
