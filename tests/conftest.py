import os
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import pytest

_CACHE = tempfile.TemporaryDirectory(prefix="actc-tests-")
os.environ.setdefault("ACTC_CACHE_DIR", _CACHE.name)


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
