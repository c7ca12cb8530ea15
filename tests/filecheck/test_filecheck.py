import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", sorted(str(path.relative_to(HERE)) for path in HERE.rglob("*.mlir")))
def test_file(name):
    done = subprocess.run(
        [Path(sys.executable).with_name("lit"), "-v", HERE / name], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
