import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from agui_trio.errors import sole_exception
from tests.support.processes import clean_environment
from tests.support.serving import host  # noqa: F401

# A suite that is started in the background inherits an ignored SIGINT, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def without_the_developers_settings(tmp_path_factory):
    """`create_app` reads `AGUI_` variables, and `.env` in the working directory."""
    clean = clean_environment()
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - clean.keys():
            patch.delenv(name)
        patch.setenv("PYTHONPATH", clean["PYTHONPATH"])
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    """pytest-trio replaces a skip from inside a nursery by one without its reason."""
    try:
        return (yield)
    except pytest.skip.Exception as skip:
        if skip.msg:
            raise
        raise sole_exception(skip.__context__ or skip) from None
