"""Each test of the backend starts with Dynamo, the fallback record and the generator reset."""

import pytest
import torch

import kiln
from kiln import torch_backend


@pytest.fixture(autouse=True)
def _fresh_backend():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch_backend.clear_fallbacks()


@pytest.fixture
def graphs(monkeypatch):
    """The text of each graph that the backend has Kiln compile."""
    texts, compile_text = [], kiln.compile

    def recording(text, **settings):
        texts.append(text)
        return compile_text(text, **settings)

    monkeypatch.setattr(kiln, "compile", recording)
    return texts
