"""``numprobe msprobe config_check`` on the settings that verl and slime print into their logs.

The program starts it as ``python -m numprobe.msprobe.training_logs FLAG FIRST SECOND OUTPUT``.
"""

from __future__ import annotations

import ast
import contextlib
import csv
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from numprobe import _native

Settings = dict[str, Any]

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_VERL_START = re.compile(r"""\{['"]actor_rollout_ref['"]:""")
#: A line of pprint's begins with a key or a value. Any other is a message that came between.
_PRINTED = re.compile(r"""\s*(['"\[\]{}(:]|(-?[\d.]+(e[-+]?\d+)?|None|True|False)[\]})]*,?$)""")
_ARGUMENT = re.compile(r"(?:^|\s)(\w+) \.+ (.*)")
_MISSING = object()


def _lines_of(path: Path) -> list[str]:
    return _COLOURS.sub("", path.read_text(encoding="utf-8-sig", errors="replace")).splitlines()


def _literal(text: str) -> Any:
    """Nothing is executed. Raises ValueError."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return json.loads(text)


def _verl_settings(path: Path) -> Settings:
    """The last dict that was printed. Ray puts the name of its process before each line."""
    lines = _lines_of(path)
    starts = [(i, found) for i, line in enumerate(lines) if (found := _VERL_START.search(line))]
    if not starts:
        raise ValueError(f"{path} has no settings of verl's, which begin with 'actor_rollout_ref'.")
    first, found = starts[-1]
    prefix, text = lines[first][: found.start()], ""
    for line in lines[first:]:
        for part in line.split(prefix)[1:] if prefix else [line]:
            if not _PRINTED.match(part):
                continue
            text += f"{part}\n"
            if part.rstrip().endswith("}"):
                with contextlib.suppress(ValueError):
                    return dict(_literal(text))
    raise ValueError(f"{path}: the settings from line {first + 1} on are cut off or garbled.")


def _slime_settings(path: Path) -> Settings:
    """Megatron's table of arguments."""
    table = re.search(
        r"-- arguments --(.*?)-- end of arguments --", "\n".join(_lines_of(path)), re.S
    )
    if table is None:
        raise ValueError(f"{path} has no whole table of arguments, as Megatron prints it.")
    rows = filter(None, map(_ARGUMENT.search, table[1].splitlines()))
    return {row[1]: _number_or_text(row[2].strip()) for row in rows}


def _number_or_text(text: str) -> object:
    with contextlib.suppress(ValueError):
        if isinstance(value := _literal(text), (int, float)):
            return value
    return text


def _flat(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _shown(name: str, value: object) -> str:
    if value is _MISSING:
        return "NA"
    return _native.without_secrets(name.replace("/", "."), repr(value))


def _write(path: Path, header: Sequence[str], rows: Sequence[tuple[str, Any, Any, bool]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        sheet = csv.writer(file)
        sheet.writerow([*header, "是否一致"])
        for name, first, second, is_same in rows:
            label = f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
            sheet.writerow(
                [label, _shown(name, first), _shown(name, second), "是" if is_same else "否"]
            )
    print(f"{path}: {sum(not row[3] for row in rows)} of {len(rows)} settings differ")


def _compare(
    read: Callable[[Path], Settings], left_out: str, logs: Sequence[Path], output: Path
) -> None:
    target, golden = (dict(_flat(read(log))) for log in logs)
    names = [name for name in sorted(target | golden) if not re.search(left_out, name)]
    pairs = ((name, target.get(name, _MISSING), golden.get(name, _MISSING)) for name in names)
    rows = [(name, first, second, first == second) for name, first, second in pairs]
    _write(output / "hyper_params_compare.csv", ["超参名称", "NPU生效值", "bench生效值"], rows)


def _typed(value: object) -> object:
    """The engine gives YAML's scalars as text."""
    if isinstance(value, list):
        return [*map(_typed, value)]
    return _number_or_text(value) if isinstance(value, str) else value


def _verify(wanted: Path, log: Path, output: Path) -> None:
    listed = _native.read_yaml(wanted)
    if not isinstance(listed, dict):
        raise ValueError(f"{wanted} is no mapping of names to values. Give it before the log.")
    found = dict(_flat(_verl_settings(log)))
    pairs = ((name, _typed(value), found.get(name, _MISSING)) for name, value in _flat(listed))
    rows = sorted((name, first, second, first == second) for name, first, second in pairs)
    _write(
        output / "hyper_params_verify.csv", ["关键参数名称", "bench生效值", "target生效值"], rows
    )


def main(flag: str, first: str, second: str, output: str) -> None:
    files = Path(first), Path(second)
    try:
        if flag == "--verl-verify":
            _verify(*files, Path(output or "verl_param_verify_result"))
        elif flag == "--verl-compare":
            folder = Path(output or "verl_param_compare_result")
            _compare(_verl_settings, "profiler/|ray_", files, folder)
        else:
            _compare(
                _slime_settings, "profile", files, Path(output or "slime_param_compare_result")
            )
    except (OSError, ValueError) as error:
        sys.exit(f"numprobe: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
