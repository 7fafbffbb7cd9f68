"""The programs of edge_cases.py give eager's results, layouts and errors, with no fallback."""

import edge_cases
import pytest
import torch
from comparing import assert_agrees, compiled, observe

from kiln import torch_backend

BUILDERS = [build for name, build in vars(edge_cases).items() if name.startswith("case_")]


@pytest.mark.parametrize("build", BUILDERS)
def test_edge_case(build):
    case = build()
    subject = compiled(case.function, dynamic=case.dynamic)
    tolerance = {} if case.rtol is None else {"rtol": case.rtol, "atol": 0}
    for call in case.calls:
        try:
            observe(case.function, call)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)) as raised:
                observe(subject, call)
            assert not isinstance(raised.value, torch_backend.FallbackError)
            assert not isinstance(raised.value, torch._dynamo.exc.TorchDynamoException)
        else:
            assert_agrees(case.function, call, subject=subject, **tolerance)
