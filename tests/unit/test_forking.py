"""A `fork` while another thread is somewhere in the first compile."""

import textwrap

import pytest

# `stall()` stops the compiling thread until the fork is over. Where the fork has to wait for that
# thread instead, `go` lets it on as the fork begins.
FORK = """
import gc, os, signal, sys, threading, time
from pathlib import Path
import actc.lowering.parts  # Each case stops at one place only.

parent, stalled, go = os.getpid(), threading.Event(), threading.Event()
def stall():
    if os.getpid() == parent:
        stalled.set()
        go.wait()
def reach():
    stalled.wait()
def resume():
    go.set()
{arrange}
signal.alarm(100)
found = []
thread = threading.Thread(target=lambda: found.append(actc.nn.relu(np.float32([-1, 2])).tolist()))
thread.start()
reach()
parent_is_done, tell_child = os.pipe()
if (child := os.fork()) == 0:
    signal.alarm(30)
    os.environ["IN_CHILD"] = "1"
    if {child_outlives_compile}:
        os.read(parent_is_done, 1)
    sys.exit(actc.jit(lambda x: x * 3)(np.float32([-1, 2])).tolist() != [-3, 6] or not gc.isenabled())
status = None if {child_outlives_compile} else os.waitpid(child, 0)[1]
resume()
thread.join()
os.write(tell_child, b"x")
print(os.waitpid(child, 0)[1] if status is None else status, found)
"""

IN_THE_C_COMPILER = """
    def reach():
        while len(list(Path().glob("started.*"))) < 2:  # The kernel's compiler, and the shim's.
            time.sleep(0.01)
    def resume():
        Path("go").touch()
"""
IN_A_CACHED_PROPERTY = """
    from actc.dialects import kernel
    to_text = kernel.to_text
    kernel.to_text = lambda *args, **kwargs: stall() or to_text(*args, **kwargs)
"""
STARTING_THE_COMPILER = """
    pipe = os.pipe
    def slow_pipe():
        ends = pipe()
        if threading.current_thread() is not threading.main_thread():
            stall()
        return ends
    os.pipe = slow_pipe
    os.register_at_fork(before=go.set)
"""
IMPORTING = """
    sys.modules.pop({module!r}, None)
    sys.addaudithook(lambda event, args: event == "exec" and args[0].co_filename.endswith({file!r}) and stall())
    os.register_at_fork(before=go.set)
"""


def importing(module):
    return IMPORTING.format(module=module, file=f"/{module.replace('.', '/')}.py")


def fork_source(arrange, child_outlives_compile=False):
    return FORK.format(arrange=textwrap.dedent(arrange), child_outlives_compile=child_outlives_compile)


@pytest.mark.parametrize("child_outlives_compile", [False, True])
def test_a_fork_while_the_c_compiler_runs(child_outlives_compile, python, tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(
        '#!/bin/sh\nif [ -z "$IN_CHILD" ]; then\n'
        "  touch started.$$; for _ in $(seq 2000); do [ -e go ] || sleep 0.05; done\n"
        'fi\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    source = fork_source(IN_THE_C_COMPILER, child_outlives_compile)
    assert python(source, CC=compiler, ACTC_CACHE_DIR=tmp_path / "cache").stdout == "0 [[0.0, 2.0]]\n"


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(fork_source(IN_A_CACHED_PROPERTY), id="cached property"),
        pytest.param(fork_source(STARTING_THE_COMPILER, child_outlives_compile=True), id="spawning"),
        pytest.param(fork_source(importing("subprocess")), id="importing subprocess"),
        pytest.param(
            fork_source(importing("actc.lowering.pipeline")),
            id="importing the passes",
        ),
    ],
)
def test_a_fork_while_a_lock_or_a_pipe_is_held(source, python, tmp_path):
    assert python(source, ACTC_CACHE_DIR=tmp_path / "cache").stdout == "0 [[0.0, 2.0]]\n"


def test_a_fork_waits_for_a_section_that_logs(python):
    python("""
        import logging, os, signal, threading, time
        from actc.runtime.forking import fork_must_wait

        def as_an_import_does():
            with fork_must_wait():
                inside.set()
                time.sleep(0.3)
                logging.getLogger("imported")

        signal.alarm(20)
        inside = threading.Event()
        threading.Thread(target=as_an_import_does).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(0)
    """)
