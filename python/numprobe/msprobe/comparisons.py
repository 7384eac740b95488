"""The comparisons that msprobe offers as Python functions."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.msprobe.configuration import warn, warn_of_processes
from numprobe.options import StrPath


def compare(input_param: Mapping[str, Any], output_path: StrPath, **options: Any) -> None:
    """Write ``compare_result_TIME.xlsx`` for two dump.json files.

    Args:
        input_param: ``npu_json_path``, ``bench_json_path``, and optionally ``stack_json_path``.
        options: ``fuzzy_match``, ``data_mapping`` (a YAML file) and ``first_diff_analyze``.

    Raises:
        ValueError: A dump cannot be read.
    """
    given = dict(input_param)
    if not {"npu_json_path", "bench_json_path"} <= given.keys():
        raise ValueError("input_param must give 'npu_json_path' and 'bench_json_path'.")
    stack = given.pop("stack_json_path", None)
    target, golden = given.pop("npu_json_path"), given.pop("bench_json_path")
    _compare(target, golden, output_path, Path(stack).parent if stack else None, given | options)


def compare_distributed(
    npu_dump_dir: StrPath, bench_dump_dir: StrPath, output_path: StrPath, **options: Any
) -> None:
    """The same for each rank of two steps' folders."""
    _compare(npu_dump_dir, bench_dump_dir, output_path, None, options)


def _compare(
    target: StrPath, golden: StrPath, output: StrPath, stacks: Path | None, options: dict[str, Any]
) -> None:
    is_fuzzy = bool(options.pop("fuzzy_match", False))
    finds_first = bool(options.pop("first_diff_analyze", False))
    mapping = options.pop("data_mapping", None) or None
    if options.pop("stack_mode", True) is False:
        warn("stack_mode has no effect: the stack's column is there whenever stack.json is.")
    for name in (name for name, value in options.items() if value):
        warn(f"{name} has no effect.")
    _show(*_native.compare_dumps(target, golden, output, stacks, is_fuzzy, mapping, finds_first))


class SingleComparator:
    """Compares two folders that ``SingleSave`` wrote."""

    @classmethod
    def compare(
        cls,
        dir1: StrPath,
        dir2: StrPath,
        output_path: StrPath = "./msprobe_compare_output",
        num_processes: int = 1,
    ) -> None:
        """Write ``TAG.xlsx`` for each tag, with a row for each tensor that both have."""
        warn_of_processes("num_processes", num_processes)
        _show(*_native.compare_saved(dir1, dir2, output_path))


def compare_packs(bench_zip_path: StrPath, cmp_zip_path: StrPath, output_path: StrPath) -> None:
    """Write ``result.xlsx`` for two packs of ``ConfigChecker``."""
    _show(*_native.compare_packs(bench_zip_path, cmp_zip_path, output_path))


def _show(lines: list[str], warnings: list[str]) -> None:
    for warning in warnings:
        warn(warning)
    for line in lines:
        print(line)
