"""Input past a stated limit is refused with its cause, in little memory and time."""

import resource
import struct
import zipfile
import zlib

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


def natural(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + natural(number >> 7)


def record(body):
    return struct.pack("<II", len(body), zlib.crc32(body)) + body + bytes(-len(body) % 4)


def step_of(records):
    return b"NUMPROBE\1\0\0\0" + record(b"\5\0") + records + record(b"\x0b") + record(b"\x0d\0")


def npy(header):
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def npy_of_shape(shape):
    return npy(b"{'descr': '<f4', 'fortran_order': False, 'shape': (%b), }" % shape)


def nested_modules(depth):
    return b"".join(record(b"\x09\0\1\0" + natural(parent) + bytes(5)) for parent in range(depth))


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
    "stubs.trace": (lambda: step_of(record(b"\7") * 5_000_000), "not sound"),
    "slots.trace": (
        lambda: step_of(record(b"\x09" + bytes(8) + natural(20_000_000) + bytes(60_000_000))),
        "too many arguments",
    ),
    "dims.trace": (
        lambda: step_of(record(b"\6\2\0\0\0" + natural(60_000_000) + b"\2" * 60_000_009)),
        "not sound",
    ),
    "nested.trace": (lambda: step_of(nested_modules(200_000)), "no computed value"),
    "elements.npy": (lambda: npy_of_shape(b"%d, 4" % 2**62), "past the limits"),
    "dims.npy": (lambda: npy_of_shape(b"1," * 100_000_000), "past the limits"),
    "arguments.ir": (
        lambda: b"subgraph @g() {\n  %1(a) = Add(" + b"," * 50_000_000 + b")\n",
        "arguments",
    ),
    "bomb.pt": (lambda: bytes(100 << 20), "bomb.pt"),
}


def command_for(path):
    if path.suffix in (".ir", ".npy"):
        step = path.parent / "dump/rank_0/net/0/0"
        step.mkdir(parents=True)
        (step / "Add.Default_Add-op0.0.0.1.output.0.DefaultFormat.float32.npy").hardlink_to(path)
        dump = path.parent / "dump"
        return ["nan", dump] if path.suffix == ".npy" else ["map", dump, "--ir", path]
    return [*["config"] * (path.suffix in (".sh", ".yaml")), "compare", path, path]


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(tmp_path, name):
    (content, cause), path = CASES[name], tmp_path / name
    if path.suffix == ".pt":
        write_pickle(path, content())
    else:
        path.write_bytes(content())
    done = numprobe_command(*command_for(path), preexec_fn=capped)
    said = " ".join((done.stdout + done.stderr).split())
    assert (done.returncode, cause in said, "alloc" in said) == (2, True, False), said
