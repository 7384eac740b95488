"""``PrecisionDebugger``, as both frameworks have it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from numprobe.msprobe.configuration import Configuration, warn
from numprobe.msprobe.frontend import Api, Frontend
from numprobe.msprobe.session import Session
from numprobe.options import Numbers, StrPath


class Debugger:
    """Records between ``start`` and ``stop``, as a config.json of msprobe's says.

    As in msprobe there is one for a process: later constructions do nothing, and the methods can
    be called on the class. The arguments win over the file.

    Raises:
        ValueError: The file cannot be read, or a value is wrong.
    """

    _make_frontend: ClassVar[Callable[[], Frontend]]
    _session: ClassVar[Session | None] = None

    def __init__(
        self,
        config_path: StrPath | None = None,
        task: str | None = None,
        dump_path: StrPath | None = None,
        level: str | None = None,
        step: Numbers | None = None,
        *more: Numbers | None,
        model: object = None,
    ) -> None:
        kind = type(self)
        if kind._session is not None:
            return
        frontend = kind._make_frontend()
        # In 8.x the model comes before the steps.
        if more or frontend.anatomy.is_module(step):
            model, step = step, more[0] if more else None
        overrides = {"task": task, "dump_path": dump_path, "level": level, "step": step}
        configuration = Configuration(config_path, overrides)
        kind._session = Session(frontend, configuration, model)
        self._prepare(kind._session, configuration)

    def _prepare(self, session: Session, configuration: Configuration) -> None:
        """For what only one framework does."""

    @classmethod
    def _running(cls) -> Session:
        if cls._session is None:
            raise RuntimeError("Make a PrecisionDebugger first.")
        return cls._session

    @classmethod
    def start(
        cls,
        model: object = None,
        token_range: Sequence[int] | None = None,
        rank_id: int | None = None,
        scheduled_tokens: Mapping[str, int] | None = None,
    ) -> None:
        """Record from here on.

        Args:
            model: A module or a list of modules, to take names from.
            token_range: Only from one call of the model to another, both included, counted from 0.
            rank_id: In place of the rank that the framework tells.
            scheduled_tokens: For the key ``request_id``: the number of tokens that each request has
                in the batch, in the batch's order.
        """
        if token_range is not None and not _is_range(token_range):
            raise ValueError(f"token_range takes [first, last], from 0, not {token_range!r}.")
        if rank_id is not None:
            _check_count("rank_id", rank_id)
        if not (session := cls._running()).follows_loader:
            session.choose_request(scheduled_tokens)
            session.start(model, token_range, rank_id)

    @classmethod
    def stop(cls) -> None:
        """Pause, and write the step's files."""
        if not (session := cls._running()).follows_loader:
            session.stop()

    @classmethod
    def forward_backward_dump_end(cls) -> None:
        """An older name of ``stop``."""
        cls.stop()

    @classmethod
    def step(cls) -> None:
        """End the step. The next begins at the next ``start``."""
        if not (session := cls._running()).follows_loader:
            session.go_to_step(session.step + 1)

    @classmethod
    def set_init_step(cls, step: int) -> None:
        """Give the current step this number."""
        _check_count("step", step)
        cls._running().go_to_step(step)

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        """At level debug: record tensors, numbers or text, also in lists, tuples and dicts."""
        if isinstance(name, str):
            cls._running().save(name, variable, save_backward)
        else:
            warn(f"save takes a text as its name, not {type(name).__name__}. Nothing is saved.")

    @classmethod
    def monitor(cls, model: object) -> None:
        """For the task grad_probe: write the gradients at each optimizer step.

        In MindSpore it takes the optimizer.
        """
        cls._running().probe_gradients(model)

    @classmethod
    def register_custom_api(cls, module: object, api: str, api_prefix: str | None = None) -> None:
        """Give the function ``module.api`` entries of its own."""
        if not callable(getattr(module, api, None)):
            raise ValueError(f"{module!r} has no function {api!r}.")
        prefix = api_prefix or getattr(module, "__name__", "Custom")
        cls._running().apis.add(Api(prefix, module, api))

    @classmethod
    def restore_custom_api(cls, module: object, api: str) -> None:
        """Undo ``register_custom_api``."""
        cls._running().apis.discard(module, api)


def _check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < 0:
        raise ValueError(f"{name} takes a whole number from 0, not {value!r}.")


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, (list, tuple)) and len(value) == 2
    return is_pair and all(isinstance(end, int) for end in value) and 0 <= value[0] <= value[1]
