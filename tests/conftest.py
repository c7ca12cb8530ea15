import gc
import os
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

_CACHE = tempfile.TemporaryDirectory(prefix="actc-tests-")
os.environ.setdefault("ACTC_CACHE_DIR", _CACHE.name)
os.environ.setdefault("ACTC_TRACEBACK", "full")

# Property tests are seeded and quick, unless ACTC_FUZZ_EXAMPLES asks for many fresh examples.
_EXAMPLES = os.environ.get("ACTC_FUZZ_EXAMPLES")
settings.register_profile(
    "actc",
    max_examples=int(_EXAMPLES or 60),
    derandomize=not _EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("actc")


def pytest_collection_finish():
    """Each full collection would otherwise walk all of PyTorch and JAX."""
    gc.freeze()


@pytest.fixture
def unoptimised(monkeypatch):
    """The same vector code, for tests whose many small kernels would spend their time in the C compiler."""
    monkeypatch.setenv("CC", os.environ.get("CC", "cc -O0"))


@pytest.fixture
def quick_compiles(unoptimised, monkeypatch):
    """Quicker still, for tests of the tracer."""
    monkeypatch.setenv("ACTC_TARGET", os.environ.get("ACTC_TARGET", "scalar"))


@pytest.fixture
def every_call_gains(monkeypatch):
    """Patched modules run actc's kernels, however small their inputs."""
    monkeypatch.setattr("actc.torch.patching.FEWEST_ELEMENTS", 0)
    monkeypatch.setattr("actc.torch.gains.by_elements", lambda *_: True)
    monkeypatch.setattr("actc.torch.gains.by_steps", lambda *_: True)


@pytest.fixture
def three_threads():
    import actc  # Not before the environment is set.

    before = actc.get_num_threads()
    actc.set_num_threads(3)
    yield
    actc.set_num_threads(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, with more environment variables."""

    def run(source, check=True, **environment):
        command = [sys.executable, "-c", "import numpy as np, actc\n" + textwrap.dedent(source)]
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=200
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    return run
