"""Each public name of msprobe's works, or is refused by name. Nothing is accepted and ignored."""

import importlib
import json
import re
import sys

import pytest

import msprobe_names
from command import numprobe_command
from msprobe_dumps import call, tensor, write_dump
from numprobe import _native
from numprobe.msprobe import aliases, pytorch

MANUAL = "".join(path.read_text() for path in msprobe_names.ROOT.glob("docs/msprobe*.md"))
REFUSED_COMMANDS = {"install_deps", "offline_dump", "run_overflow_check"}


def test_every_import_works_under_both_names():
    program = msprobe_names.program_importing("", of_mindspore=False)
    program += "\n" + msprobe_names.program_importing("numprobe.", of_mindspore=False)
    program += "\nimport msprobe.pytorch; assert msprobe.pytorch.TrainerMon is TrainerMon"
    done = numprobe_command("run", "--as-msprobe", "--", sys.executable, "-c", program)
    assert done.returncode == 0, done.stderr


def test_the_manual_has_every_name():
    names = {name for _, name in msprobe_names.imports()} - {"*"}
    names |= {*msprobe_names.commands(), *aliases.REFUSED}
    assert [name for name in names if not re.search(rf"\b{name}\b", MANUAL)] == []


def test_each_offered_module_is_one_of_msprobes():
    for path in [*aliases.OFFERED, *aliases.REFUSED]:
        places = [package / path.replace(".", "/") for package in msprobe_names.PACKAGES]
        assert any(place.is_dir() or place.with_suffix(".py").exists() for place in places), path
        if path in aliases.OFFERED and not path.startswith("mindspore"):
            assert importlib.import_module(f"numprobe.msprobe.{path}".rstrip(".")).__all__


def test_what_needs_ascend_is_refused_by_name():
    for name in ("acl_save", "AclGraphDumper", "set_fx_dump_config", "set_ge_dump_config"):
        with pytest.raises(NotImplementedError, match=f"{name} is not supported: it"):
            getattr(pytorch, name)()
    with pytest.raises(ImportError, match="response_anomaly is not supported: it"):
        importlib.import_module("numprobe.msprobe.response_anomaly")
    with pytest.raises(ImportError, match=r"and not numprobe\.msprobe\.core\.service"):
        importlib.import_module("numprobe.msprobe.core.service")


@pytest.mark.parametrize("name", msprobe_names.commands())
def test_every_command_asks_for_its_flags_or_is_refused(name):
    done = numprobe_command("msprobe", name, *["-i", "x"] * (name in REFUSED_COMMANDS))
    assert done.returncode == 2
    wanted = (
        f"{name} is not supported: it" if name in REFUSED_COMMANDS else r"--?\w+ is required|needs"
    )
    assert re.search(wanted, done.stderr), done.stderr


def test_an_unknown_command_is_named():
    assert "not expected: comprae" in numprobe_command("msprobe", "comprae").stderr


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("compare", ["--highlight", "--stack_mode", "--compare_only", "--is_print_compare_log"]),
        ("graph_visualize", ["--fuzzy_match", "--layer_mapping", "--tp=2", "--file_type=db"]),
    ],
)
def test_a_flag_without_effect_is_named(tmp_path, command, flags):
    dump = write_dump(tmp_path / "dump", {"Torch.abs.0.forward": call([tensor()], [tensor()])})
    words = ["msprobe", command, "-tp", dump, "-gp", dump, "-o", tmp_path]
    assert "no effect" not in numprobe_command(*words).stderr
    done = numprobe_command(*words, *flags)
    assert done.returncode == 0
    assert all(f"{flag.split('=')[0]} has no effect" in done.stderr for flag in flags)


def test_a_key_without_effect_is_named(tmp_path):
    keys = {"async_dump": True, "precision": "low"}
    section = {"check_mode": "aicore", "file_format": "bin", "slice": [{"end": 1}]}
    config = {"task": "overflow_check", "dump_path": "x", "overflow_check": section, **keys}
    (tmp_path / "config.json").write_text(json.dumps(config))
    warnings = _native.DumpConfig.read(tmp_path / "config.json", "{}").warnings
    assert {re.match(r"the key '(\w+)' has no effect", one)[1] for one in warnings} == {
        *keys,
        *section,
    }


@pytest.mark.parametrize(
    ("section", "keys", "message"),
    [
        ({"fuzz_device": "cpu"}, {}, "fuzz_device takes 'cpu' with"),
        ({"fuzz_device": "npu", "pert_mode": "to_cpu"}, {}, "fuzz_device takes 'cpu' with"),
        ({"fuzz_level": "L0"}, {}, "fuzz_level takes 'L1'"),
        ({}, {"load": {"path": ".", "modules": ["Module.a.B.backward.0"]}}, "load.modules takes"),
        ({}, {"load": {"path": "absent", "modules": ["Module.a.B.forward.0"]}}, "load.path takes"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused(tmp_path, section, keys, message):
    config = {"task": "free_benchmark", "dump_path": "x", "free_benchmark": section, **keys}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        _native.DumpConfig.read(tmp_path / "config.json", "{}")
