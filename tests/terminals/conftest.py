import os

import pytest

from .apis import APIS


@pytest.fixture(params=APIS, ids=str)
def api(request):
    return request.param


@pytest.fixture(autouse=True)
def no_real_keys_or_addresses(monkeypatch):
    vendors = ("ANTHROPIC_", "OPENAI_", "GOOGLE_", "GEMINI_", "AZURE_", "AWS_", "CLOUD_ML_")
    for name in [name for name in os.environ if name.startswith(vendors)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
