"""The demo, the accuracy suite, and the package as users install it."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from toys import train, transformer

ROOT = Path(__file__).parents[2]
JOB = """
import torch, numprobe
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.GELU())
for name in ("none", "tanh"):
    model[1].approximate = name
    with numprobe.record(name, model):
        model(torch.ones(2)).sum().backward()
print(numprobe.__file__, numprobe.compare("none", "tanh").culprit.op)
"""


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_demo_says_when_it_has_no_pretrained_model(tmp_path):
    demo = [sys.executable, ROOT / "examples/demo.py", "--folder", tmp_path]
    output = run(*demo, "--model", tmp_path / "absent").stdout
    assert "using a small seeded GPT-2" in output
    assert output.index("EQUIVALENT") < output.index("Module    transformer.h.3.ln_2")


def test_the_quick_accuracy_suite_meets_its_goals():
    assert "MISSED" not in run(sys.executable, "-m", "bench.accuracy", "--quick", cwd=ROOT).stdout


def test_no_expert_is_blamed_for_the_tokens_that_a_tie_gave_it():
    command = sys.executable, "-m", "bench.accuracy", "--only", "router-tie.moe.bf16"
    assert "| Controls without a false alarm | 5/5 |" in run(*command, cwd=ROOT).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by pip from a git URL, and then made self-contained."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).stdout.split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "source" / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "-A"], ["commit", "-m", "Snapshot"]):
        run("git", *identity, *command, cwd=folder / "source")
    # With the flags and relative paths of the checkout's build, ccache has most objects already.
    settings = [
        "-Cbuild-dir=build/release",
        f"-Ccmake.define.NUMPROBE_WERROR={os.environ.get('CI') or 'OFF'}",
        "-Ccmake.define.NUMPROBE_CUDA=OFF",
    ]
    pip = [sys.executable, "-m", "pip", "wheel", *settings, "-w", folder]
    shared = {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder), "CXX": os.getenv("CXX", "c++")}
    run(*pip, f"git+file://{folder}/source", env=os.environ | shared)
    run(sys.executable, "-m", "auditwheel", "repair", "-w", folder / "dist", *folder.glob("*.whl"))
    return next((folder / "dist").iterdir())


def test_the_wheel_does_the_main_job_outside_the_checkout(wheel, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python, program = tmp_path / "env/bin/python", tmp_path / "env/bin/numprobe"
    run(sys.executable, "-m", "pip", "--python", python, "install", wheel)
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    libraries = run("ldd", *packages.glob("numprobe/*.so")).stdout.splitlines()
    for name in ("libhwy", "libfmt", "libdeflate", "libyaml-cpp"):
        assert str(packages) in next(line for line in libraries if name in line)

    # The program needs no framework.
    recorded = train(tmp_path / "recorded", transformer())
    assert "IDENTICAL" in run(program, "compare", recorded, recorded).stdout

    (packages / "frameworks.pth").write_text(site.getsitepackages()[0])
    file, op = run(python, "-c", JOB, cwd=tmp_path).stdout.split()
    assert (Path(file).is_relative_to(packages), op) == (True, "aten.gelu")


def test_a_missing_library_fails_the_build_with_the_line_that_installs_it(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "fmt")]
    cmake = Path(sys.executable).with_name("cmake")
    done = run(cmake, "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *hidden, check=False)
    assert done.returncode != 0
    assert "sudo apt-get install libhwy-dev libfmt-dev" in done.stderr
    assert "sudo dnf install highway-devel fmt-devel" in done.stderr
