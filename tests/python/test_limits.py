"""Input past a stated limit is refused with its cause, in little memory and time."""

import resource
import struct
import zipfile

import pytest

from command import numprobe_command


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def write_pickle(path, pickle):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", pickle)


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
CASES = {
    "doubling.sh": (lambda: b"A=x\n" + b"A=$A$A\n" * 60, "16 MiB"),
    "nested.sh": (lambda: b"A=" + b"${B:-" * 5000 + b"}" * 5000, "32 deep"),
    "long.sh": (lambda: b"#" * (17 << 20), "16 MiB"),
    "aliases.yaml": (ALIASES.encode, "aliases.yaml"),
    "nested.yaml": (lambda: b"a: " + b"[" * 100_000, "nested.yaml"),
    "header.safetensors": (lambda: struct.pack("<Q", 1 << 60) + b"{}", "header"),
    "nested.safetensors": (lambda: safetensors(b'{"a":' + b"[" * 1_000_000), "nested.safetensors"),
    "shape.safetensors": (
        lambda: safetensors(b'{"a":{"dtype":"F32","shape":[%d,4],"data_offsets":[0,0]}}' % 2**62),
        "shape.safetensors",
    ),
    "length.ckpt": (lambda: b"\x0a" + b"\xff" * 8 + b"\x7f", "length.ckpt"),
    "objects.pt": (lambda: b"\x80\x02" + b"]" * 50_000_000 + b".", "objects.pt"),
    "nested.pt": (lambda: b"\x80\x02" + b"]" * 500_000 + b"a" * 499_999 + b".", "nested.pt"),
    "bomb.pt": (lambda: bytes(100 << 20), "bomb.pt"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(tmp_path, name):
    (content, cause), path = CASES[name], tmp_path / name
    if path.suffix == ".pt":
        write_pickle(path, content())
    else:
        path.write_bytes(content())
    command = ["config", "compare"] if path.suffix in (".sh", ".yaml") else ["compare"]
    done = numprobe_command(*command, path, path, preexec_fn=capped)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert "alloc" not in done.stderr
