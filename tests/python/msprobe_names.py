"""The public names of the installed msprobe 26.x and 8.x, read from their files."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = [
    next(ROOT.glob(f"{name}/lib/*/site-packages/msprobe"))
    for name in (".venv-msprobe", ".venv-msprobe8")
]
#: What the manual of 26.x imports beside that of 8.x. It is not installed with the package.
IN_THE_NEWER_MANUAL = [
    ("msprobe.core.monitor_v2.trainer", "TrainerMonitorV2"),
    ("msprobe.pytorch.compile_accuracy_checker.precision_checker", "PrecisionChecker"),
]
_INTERFACES = ("", "core", "core/monitor_v2", "pytorch", "pytorch/common", "mindspore")
#: Imported there for msprobe's own use.
_INTERNAL = {"logger", "_msprobe_c", "parse_json_info_forward_backward"}


def imports():
    """Each module and name that a manual imports, or that a package's __init__.py offers."""
    found = set(IN_THE_NEWER_MANUAL)
    for package in PACKAGES:
        for page in package.glob("docs/**/*.md"):
            for module, names in re.findall(
                r"from (msprobe\S*) import ([\w, *]+)", page.read_text()
            ):
                found |= {(module, name.strip()) for name in names.split(",")}
        for folder in (one for one in _INTERFACES if (package / one).is_dir()):
            module = f"msprobe.{folder.replace('/', '.')}".rstrip(".")
            for node in ast.walk(ast.parse((package / folder / "__init__.py").read_text())):
                if isinstance(node, ast.ImportFrom):
                    found |= {(module, one.name) for one in node.names if one.name not in _INTERNAL}
    return sorted(found)


def commands():
    texts = "".join((package / "msprobe.py").read_text() for package in PACKAGES)
    return sorted(set(re.findall(r"add_parser\('(\w+)'\)", texts)))


def program_importing(prefix, of_mindspore):
    chosen = [pair for pair in imports() if ("mindspore" in pair[0]) == of_mindspore]
    assert len(chosen) >= 8
    return "\n".join(f"from {prefix}{module} import {name}" for module, name in chosen)
