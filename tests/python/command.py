"""The native program, run as a user runs it."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(os.environ.get("NUMPROBE_PROGRAM") or Path(sys.executable).with_name("numprobe"))


def numprobe_command(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def shown(run, *options):
    done = numprobe_command("show", run, "--json", "-", *options)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def calls_of(run, *options, **fields):
    """The calls of a step whose fields have the given values."""
    calls = shown(run, "--calls", *options)["calls"]
    return [call for call in calls if all(call[key] == value for key, value in fields.items())]


def torchrun(*arguments, ranks=2):
    """The command that starts ranks on the loopback interface."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *launcher, *address, *map(str, arguments)]
