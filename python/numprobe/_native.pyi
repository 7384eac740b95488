import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from numprobe.adapter import TensorBridge, TensorDescription

VERSION: str
VIEW: int
RANDOM: int
ALLOCATES: int
ALTERED: int
STEP_PAST_ANY_DUMP: int
NO_KERNEL_WAS_DUMPED: str
WORKER_SOCKET: int
PERTURBATION_CALL: str

class Kind(enum.Enum):
    MODULE = ...
    OPERATOR = ...
    COLLECTIVE = ...
    BACKWARD = ...
    OPTIMIZER = ...
    UPDATE = ...
    PARAMETER = ...
    BUFFER = ...
    GRADIENT = ...
    SAVED = ...
    REGION = ...
    API = ...

class Phase(enum.Enum):
    FORWARD = ...
    BACKWARD = ...
    OPTIMIZER = ...

class Access(enum.Enum):
    READ = ...
    UPDATE = ...
    OVERWRITE = ...
    IGNORE = ...

class Ticket:
    name: str
    flags: int
    is_backward: bool

class OperatorSpec: ...
class FrozenTensor: ...

class Capture:
    def __init__(
        self, run: os.PathLike[str], options: str, rank: int, world_size: int, bridge: TensorBridge
    ) -> None: ...
    @property
    def is_active(self) -> bool: ...
    @property
    def step(self) -> int: ...
    @property
    def wants_operators(self) -> bool: ...
    @property
    def is_open(self) -> bool: ...
    def define_operator(
        self,
        name: str,
        kind: Kind,
        flags: int,
        awaits: bool,
        returns_arguments: bool,
        parameters: Sequence[tuple[str, Access, object]],
        most_results: int = 0,
    ) -> OperatorSpec: ...
    def run_operator(
        self,
        spec: OperatorSpec,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any] | None,
        shown: tuple[Any, ...],
        in_node: bool,
        sequence: int,
    ) -> Any: ...
    def run_differentiable(
        self, spec: OperatorSpec, function: Callable[..., Any], args: tuple[Any, ...], in_node: bool
    ) -> tuple[Any, Ticket]: ...
    def add_derivative(
        self, kind: Kind, name: str, forward: Ticket | None, gradients: object, results: object
    ) -> None: ...
    def freeze(self, description: TensorDescription, whole: bool) -> FrozenTensor: ...
    def begin(
        self,
        kind: Kind,
        name: str,
        module: str | None,
        inputs: dict[str, Any],
        phase: Phase | None = None,
        in_node: bool = False,
        sequence: int = -1,
        forward: Ticket | None = None,
        opaque: bool = False,
        source: tuple[CodeType, int] | None = None,
        awaits: bool = False,
    ) -> Ticket: ...
    def end(
        self,
        ticket: Ticket,
        outputs: dict[str, Any],
        inputs: dict[str, Any] | None = None,
        failed: bool = False,
        written: bool = False,
    ) -> None: ...
    def snapshot(
        self,
        kind: Kind,
        name: str,
        module: str | None,
        values: dict[str, Any],
        phase: Phase | None = None,
        awaits: bool = False,
        forward: Ticket | None = None,
        opaque: bool = False,
    ) -> Ticket: ...
    def is_in_node(self, key: int) -> bool: ...
    def enter_node(
        self,
        key: int,
        sequence: int,
        name: str,
        module: str | None,
        custom: bool,
        forward: Ticket | None = None,
    ) -> None: ...
    @property
    def rank(self) -> int: ...
    def keep_all_arguments(
        self, describe: Callable[[object, str], str | None], with_requires_grad: bool
    ) -> None: ...
    def go_to_step(self, number: int) -> None: ...
    def pause(self, is_paused: bool) -> None: ...
    def next_step(self) -> None: ...
    def add_fact(self, key: str, value: str) -> None: ...
    def add_gap(self, what: str, example: str) -> None: ...
    def close(self, interrupted: bool) -> None: ...
    def abandon(self) -> None: ...

class DumpConfig:
    task: str
    level: str
    dump_path: str
    async_dump: bool
    low_precision: bool
    enable_dataloader: bool
    dump_enable: bool | None
    list: Sequence[str]
    names_files: bool
    inputs: bool
    outputs: bool
    summary_mode: str
    kernel_statistics: Sequence[str]
    on_device: bool
    most_hits: int
    warnings: Sequence[str]
    has_modules: bool
    has_apis: bool
    steps: str
    ranks: str
    @staticmethod
    def read(file: str | os.PathLike[str] | None, overrides: str) -> DumpConfig: ...
    perturbation: str
    fixes: bool
    perturbs_backward: bool
    def lists(self, stem: str, /) -> bool: ...
    def wants_files(self, stem: str, /) -> bool: ...
    def chooses(self, step: int, rank: int, /) -> bool: ...

class LiveDump:
    def __init__(self, config: DumpConfig, run: Path, rank: int) -> None: ...
    def configure(self, config: DumpConfig) -> None: ...
    def write(self, step: int, process: str) -> str: ...

_Described = Sequence[tuple[str, TensorDescription]]

class Replayer:
    name: str
    entry: str
    source: str
    script_limit: float
    kernel_roundoffs: tuple[float, float]
    def __init__(self, run: str, seed: int, with_figures: bool) -> None: ...
    def open(self, task: str) -> None: ...
    def values(self, gradients: bool, form: int) -> list[tuple[list[str], str, Any]]: ...
    def recorded(self) -> dict[str, tuple[None, str, list[int], list[int]]]: ...
    def judge(
        self,
        first: _Described,
        second: _Described,
        reference: _Described,
        nudged: Sequence[_Described],
    ) -> tuple[str, str] | None: ...
    def outcome(self, skipped: str, script: str) -> str: ...

class Perturbations:
    kind: str
    fixes: bool
    def __init__(self, options: str) -> None: ...
    def change(self, tensor: TensorDescription) -> float: ...
    def measure(
        self, plain: Sequence[TensorDescription], rerun: Sequence[TensorDescription]
    ) -> dict[str, float]: ...

def check(run: str | os.PathLike[str], options: str) -> tuple[str, str]: ...
def sensitivity(run: str | os.PathLike[str], choice: str, warmup: int) -> tuple[str, str]: ...
def check_options(options: str, /) -> None: ...
def configure_kernel_dump(run: Path, options: str, rank: int, device: str) -> tuple[Path, bool]: ...
def compare(
    golden: str | os.PathLike[str],
    target: str | os.PathLike[str] | None,
    choice: str,
    noise: str | os.PathLike[str] | None,
    mapping: str | os.PathLike[str] | None,
    exact: bool,
    calls: bool,
    reproduce: str | os.PathLike[str] | None,
    python: str,
) -> tuple[str, str]: ...
def find_nan(run: str | os.PathLike[str], choice: str) -> tuple[str, str]: ...
