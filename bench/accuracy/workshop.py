"""Builds the workload of a job and trains it under a recorder."""

from __future__ import annotations

from functools import cached_property

import torch

from bench.accuracy import kernel_faults
from bench.accuracy.answers import Answer
from bench.accuracy.cases import Kind
from bench.accuracy.jobs import Job
from bench.accuracy.models import gpt2, llama, moe, resnet
from bench.accuracy.plan import Trial
from bench.accuracy.workload import Recorder, Workload
from bench.kernels import Call

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_BUILDERS = {"llama": llama.build, "moe": moe.build, "resnet": resnet.build}


class Workshop:
    def __init__(self) -> None:
        self._surveys: dict[tuple[str, str, int], list[Call]] = {}

    @cached_property
    def _gpt2(self) -> gpt2.Pretrained:
        return gpt2.Pretrained()

    def build(self, architecture: str, seed: int, rank: int) -> Workload:
        return (self._gpt2.build if architecture == "gpt2" else _BUILDERS[architecture])(seed, rank)

    def perform(self, job: Job, rank: int, recorder: Recorder) -> Answer:
        trial = job.trial
        if job.is_golden:
            self._golden(trial, rank).train(recorder)
            return Answer()
        workload, answer = self._target(trial, rank)
        if trial.case.kind is Kind.RANDOM:
            return kernel_faults.train_with_faulty_kernel(
                workload, recorder, self._calls(trial), _DTYPES[trial.precision], trial.name
            )
        workload.train(recorder)
        return answer

    def _golden(self, trial: Trial, rank: int) -> Workload:
        workload = self.build(trial.architecture, trial.seed, rank)
        trial.case.setup(workload)
        return workload

    def _target(self, trial: Trial, rank: int) -> tuple[Workload, Answer]:
        workload = self._golden(trial, rank)
        answer = trial.case.change(workload) or Answer()
        workload.set_precision(_DTYPES[trial.precision])
        return workload, answer

    def _calls(self, trial: Trial) -> list[Call]:
        key = trial.architecture, trial.precision, trial.seed
        if key not in self._surveys:
            self._surveys[key] = kernel_faults.survey(self._target(trial, 0)[0])
        return self._surveys[key]
