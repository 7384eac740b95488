"""``numprobe.record``."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Literal

from numprobe.frameworks import FRAMEWORKS, make_adapter
from numprobe.lifecycle import BaseRecording
from numprobe.options import Names, Numbers, StrPath, encode


class Recording(BaseRecording):
    """A run being recorded; ``record`` makes one."""

    def __init__(
        self, path: StrPath, model: object, options: str, framework: str | None = None
    ) -> None:
        chosen = framework and framework.lower()
        if chosen not in (None, *FRAMEWORKS):
            raise ValueError(f"framework takes 'pytorch' or 'mindspore', not {framework!r}.")
        super().__init__(path, model, options, functools.partial(make_adapter, framework=chosen))


def record(
    path: StrPath,
    model: object = None,
    *,
    tensors: bool | Names = False,
    tokens: bool = False,
    level: Literal["operator", "module", "structure", "kernel"] = "operator",
    compiled: Literal["boundary", "modules"] = "boundary",
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    between: tuple[str, str] | None = None,
    phases: Names | None = None,
    directions: Names | None = None,
    keep_nonfinite: int = 0,
    keep_differing: int = 0,
    baseline: StrPath | None = None,
    keep_steps: int = 0,
    keep_bytes: int | str | None = None,
    summaries: Literal["auto", "operators", "host"] = "auto",
    sharding: Mapping[str, int | tuple[int, object]] | None = None,
    reread: bool = False,
    perturb: Literal["precision", "noise", "bit", "swap", "repeat", "cpu"] | None = None,
    fix: bool = False,
    overwrite: bool = False,
    framework: Literal["pytorch", "mindspore"] | None = None,
    kernel: Mapping[str, object] | None = None,
    for_follow: bool = False,
    follow: StrPath | None = None,
    substitute: Names | None = None,
    mapping: StrPath | None = None,
) -> Recording:
    """Record everything inside a ``with`` block into the folder ``path``.

    Args:
        model: A module, or a list or dict of modules, to take names from. Without it the outermost
            module that is called gives the names.
        tensors: Keep whole tensors: of all calls, or of those that match these patterns.
        tokens: Also sketch each token's row, so that runs of other batching compare.
        level: Record modules and operators, modules only, or both without reading tensors.
            "kernel" has MindSpore dump the kernels of its compiled graphs.
        compiled: See the graphs that Inductor compiles at their boundary, or also the modules
            inside them. For that they are compiled again, and twice.
        steps, ranks: Which to record, such as ``3``, ``range(5)`` or ``"0,10-12"``.
        include, exclude: Shell patterns for module paths and operator names.
        between: The names of the first and the last call to record.
        phases: Any of ``"forward"``, ``"backward"`` and ``"optimizer"``.
        directions: ``"input"`` or ``"output"`` to read only that side of each call.
        keep_nonfinite: Keep whole tensors of the first so many calls that make a NaN or Inf.
        keep_differing: The same for calls whose bits differ from those in the run ``baseline``.
        keep_steps: Keep only the last so many steps on disk.
        keep_bytes: Drop the oldest steps when a rank's files pass this size, such as ``"10GB"``.
        summaries: How tensors on an accelerator are read; docs/devices.md has the three ways.
        sharding: For tensor-parallel layers without DTensor: the dimension along which each
            parameter (``"*.fc.weight"``) or module side (``"*.fc:output"``) is split over all
            ranks; or a pair of that and a process group, or the size of groups of neighbours.
        reread: Read every input again, to notice writes that bypass the framework.
        perturb: Run each chosen operator a second time in this way, for ``sensitivity``.
        fix: Go on with the result of that run, if it was in higher precision or on the CPU.
        overwrite: Replace a run that is in ``path`` already.
        framework: Needed only if both are imported and no model is given.
        kernel: Settings for level "kernel"; docs/mindspore.md lists them.
        for_follow: Keep just the tensors that another run needs to follow this one.
        follow: A golden run that kept its tensors. Each module gets its inputs, weights and
            gradients, so that every error is the module's own. This changes the run.
        substitute: With ``follow``: run freely, and replace only the results of matching modules.
        mapping: With ``follow``: a YAML file that maps this run's module paths to the golden run's.

    Raises:
        ValueError: An option is wrong, or on entering, the golden run cannot be followed.
        FileExistsError: On entering, if ``path`` holds a run and ``overwrite`` is false.
    """
    given = locals().items()
    options = {name: value for name, value in given if name not in ("path", "model", "framework")}
    return Recording(path, model, encode(options), framework)
