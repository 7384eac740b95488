"""The functions that give a verdict on runs, and their results."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.options import Names, Numbers, StrPath, encode


class _Fields:
    """Lets a result be read like the JSON object that it mirrors."""

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)


@dataclasses.dataclass(frozen=True)
class Culprit(_Fields):
    """docs/comparing.md describes each field."""

    step: int
    rank: int
    phase: str
    module: str
    op: str
    source: str | None
    reason: str
    cause: str
    parameter: str | None
    file: str | None
    code: str | None
    node: str | None
    recomputed: bool
    call: int | None
    error_in: float | None
    error_out: float | None
    error_limit: float | None
    exact: dict[str, float] | None
    victims: int
    repeats: int
    entry: str | None = None
    script: str | None = None
    token: dict[str, int] | None = None


class Result(_Fields):
    """What an analysis found. ``str`` gives the report that the command prints."""

    def __init__(self, json_text: str, report: str) -> None:
        self._json = json_text
        self._report = report
        fields = self.to_dict()
        self.verdict: str = fields["verdict"]
        self.summary: str = fields["summary"]
        self.culprit = Culprit(**fields["culprit"]) if fields["culprit"] else None
        self.coverage: dict[str, int] = fields["coverage"]
        self.notes: list[str] = fields["notes"]
        self.advice: list[str] = fields["advice"]
        self._read(fields)

    def _read(self, fields: dict[str, Any]) -> None:
        """Take the fields that only this kind of result has."""

    def to_dict(self) -> dict[str, Any]:
        """The object that ``--json`` writes."""
        return dict(json.loads(self._json))

    def __str__(self) -> str:
        return self._report.rstrip("\n")

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """For a notebook."""
        headline, _, rest = str(self).partition("\n")
        colour = "#c8202f" if self.culprit else "#a86200" if "inco" in self.verdict else "#1a7549"
        return (
            f'<div class="tex2jax_ignore" style="border-left: 5px solid {colour}; padding: 0 1em">'
            f"<b>{escape(headline)}</b><pre>{escape(rest)}</pre></div>"
        )


class Comparison(Result):
    """``verdict`` is "identical", "equivalent", "diverged" or "incomparable"."""

    def _read(self, fields: dict[str, Any]) -> None:
        self.culprits = [Culprit(**culprit) for culprit in fields["culprits"]]
        #: The first that is not accounted for, or else the one that is furthest off.
        self.outcome: dict[str, Any] | None = fields["outcome"]
        #: What the rows of tokens show, if both runs recorded them.
        self.tokens: dict[str, Any] | None = fields["tokens"]
        #: If the target followed the golden run: each module's own error, the largest first.
        self.ranking: list[dict[str, Any]] = fields["ranking"]
        self.followed: dict[str, Any] | None = fields["followed"]
        self.calls: list[dict[str, Any]] = fields["calls"]
        #: Of checkpoints, and with ``calls`` of monitored runs.
        self.parameters: list[dict[str, Any]] = fields["parameters"]
        #: The settings that differ.
        self.configuration: list[dict[str, Any]] = fields["configuration"]


class Health(Result):
    """``verdict`` is "healthy", "alerted" or "inconclusive"."""

    def _read(self, fields: dict[str, Any]) -> None:
        self.alerts: list[dict[str, Any]] = fields["alerts"]


class NanSearch(Result):
    """``verdict`` is "clean", "found" or "inconclusive"."""

    def _read(self, fields: dict[str, Any]) -> None:
        self.chain: list[dict[str, Any]] = fields["chain"]


class Check(Result):
    """``verdict`` is "passed", "failed" or "inconclusive"."""

    def _read(self, fields: dict[str, Any]) -> None:
        self.culprits = [Culprit(**culprit) for culprit in fields["culprits"]]
        #: The number of calls for each reason.
        self.skipped: dict[str, int] = fields["skipped"]


class Sensitivity(Result):
    """``verdict`` is "steady", "sensitive" or "inconclusive"."""

    def _read(self, fields: dict[str, Any]) -> None:
        self.ranking: list[dict[str, Any]] = fields["ranking"]


def compare(
    golden: StrPath,
    target: StrPath | None = None,
    *,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    noise: StrPath | None = None,
    mapping: StrPath | None = None,
    sequences: StrPath | Iterable[Iterable[int]] | None = None,
    exact: bool = False,
    calls: bool = False,
    reproduce: StrPath | None = None,
    html: StrPath | None = None,
    json: StrPath | None = None,
    csv: StrPath | None = None,
    xlsx: StrPath | None = None,
    tolerate: Mapping[str, float] | Names | None = None,
    imports: StrPath | Iterable[StrPath] | None = None,
) -> Comparison:
    """Say whether ``target`` differs from ``golden`` by more than rounding, and where that starts.

    The two are recordings, monitored runs or checkpoints.

    Args:
        target: Without it, the ranks of ``golden`` are held against each other.
        steps, ranks: Compare only these.
        noise: A second golden run. What differs between the two is taken for noise.
        mapping: A YAML file that maps the target's module paths to the golden run's.
        sequences: The token ids of each sequence, or a JSON file of them, if they are not found.
        exact: Demand equal bits.
        calls: Also list every pair of tensors with its errors.
        reproduce: A folder for a script that runs the culprit alone.
        html, json: A file for the result as a web page, or as JSON.
        csv, xlsx: A file for the list of ``calls`` as a sheet.
        tolerate: The relative error to expect of matching modules, such as ``{"*.mlp": 0.02}``.
        imports: For ``reproduce``: modules or ``.py`` files that register operators.

    Raises:
        ValueError: A run or an option cannot be read.
    """
    choice = encode({"steps": steps, "ranks": ranks})
    if isinstance(tolerate, Mapping):
        tolerate = [f"{pattern}={error}" for pattern, error in tolerate.items()]
    with _file_of(sequences) as stated:
        data, report = _native.compare(
            golden,
            target,
            choice,
            noise,
            mapping,
            exact,
            calls,
            reproduce,
            sys.executable,
            html,
            csv,
            xlsx,
            stated,
            _texts(tolerate),
            _texts(imports),
        )
    if json is not None:
        Path(json).write_text(data, encoding="utf-8")
    return Comparison(data, report)


def _texts(given: StrPath | Iterable[StrPath] | None) -> list[str]:
    paths = [given] if isinstance(given, (str, os.PathLike)) else given or ()
    return [os.fspath(path) for path in paths]


@contextlib.contextmanager
def _file_of(sequences: StrPath | Iterable[Iterable[int]] | None) -> Iterator[StrPath | None]:
    if sequences is None or isinstance(sequences, (str, os.PathLike)):
        yield sequences
        return
    with tempfile.NamedTemporaryFile("w", prefix="sequences-", suffix=".json") as file:
        json.dump([[int(token) for token in sequence] for sequence in sequences], file)
        file.flush()
        yield file.name


def assert_equivalent(golden: StrPath, target: StrPath, **options: Any) -> Comparison:
    """Raise AssertionError, with the report, unless the runs are identical or equivalent.

    It takes the options of ``compare``.
    """
    __tracebackhide__ = True
    result = compare(golden, target, **options)
    if result.verdict not in ("identical", "equivalent"):
        raise AssertionError(str(result))
    return result


def find_nan(
    run: StrPath, *, steps: Numbers | None = None, html: StrPath | None = None
) -> NanSearch:
    """Find the first NaN or Inf that reaches a result, and where it was born."""
    return NanSearch(*_native.find_nan(run, encode({"steps": steps}), html))


def alerts(
    run: StrPath,
    *,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    html: StrPath | None = None,
) -> Health:
    """List the alerts of a monitored run, the earliest first. It may still be running."""
    return Health(*_native.alerts(run, encode({"steps": steps, "ranks": ranks}), html))


def compare_configurations(golden: StrPath, target: StrPath) -> Comparison:
    """List the settings that differ between two packs, runs, shell scripts or YAML files."""
    return Comparison(*_native.compare_configurations(golden, target))


def check(
    run: StrPath,
    *,
    device: Names | None = None,
    workers: int | None = None,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    imports: StrPath | Iterable[StrPath] | None = None,
    seed: int = 0,
    timeout: float = 300,
    output: StrPath | None = None,
    resume: bool = False,
    html: StrPath | None = None,
) -> Check:
    """Run the calls of ``run`` again, in other processes, against a more exact reference.

    Args:
        device: One or several, such as ``"cuda:0"``. By default the accelerator, or the CPU.
        workers: The number of processes. By default one for each device.
        steps, ranks: Check only these.
        include, exclude: Shell patterns for module paths and operator names.
        imports: Modules or ``.py`` files that register operators, kernels or references.
        seed: For the inputs that were not kept, and are made.
        timeout: The seconds after which a call counts as hanging.
        output: The folder for the journal and the scripts. By default ``check`` in the run's.
        resume: Go on from the journal of a check that was interrupted.
        html: A file for the result as a web page.

    Raises:
        ValueError: The run or an option cannot be read, or no worker starts.
    """
    options = {name: value for name, value in locals().items() if name not in ("run", "html")}
    return Check(*_native.check(run, encode(options | {"python": sys.executable}), html))


def sensitivity(run: StrPath, *, steps: Numbers | None = None, warmup: int = 0) -> Sensitivity:
    """Rank the calls of a run that was recorded with ``perturb`` by how far their results moved.

    Args:
        warmup: Learn a threshold for each place in the model from the first so many steps.
    """
    return Sensitivity(*_native.sensitivity(run, encode({"steps": steps}), warmup))
