"""The cases of `./run bench tokens`, on SmolLM2 with all its 30 layers."""

import pytest
import torch

from bench.tokens import cases


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def loaded(request):
    return cases.load(cases.TUNED_ON, request.param)


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.name)
def test_the_answer_is_right(loaded, case, tmp_path):
    model, sequences = loaded
    result = cases.compare(case, model, sequences, tmp_path)
    assert cases.is_right(case, result, sequences), result
