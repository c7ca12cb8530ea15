"""Programs that write through views, aliases and `out=` give NumPy's arrays, or a `TraceError`."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actc

# Each takes the program's arguments: a matrix, a vector of three, an index, and a Python int.
SOURCES = {
    "traced": lambda x, v, i, n: x * 2,
    "copied": lambda x, v, i, n: np.array(x),
    "vector": lambda x, v, i, n: v + 1,
    "zeros": lambda x, v, i, n: np.zeros((3, 3)),
    "table": lambda x, v, i, n: np.arange(12.0).reshape(2, 2, 3),
    "fortran": lambda x, v, i, n: np.ones((3, 2), order="F").cumsum(0),
    "constant 0-d": lambda x, v, i, n: np.zeros(()),
    "traced 0-d": lambda x, v, i, n: np.array(v.sum()),
    "scalar": lambda x, v, i, n: v.sum(),
    "chosen": lambda x, v, i, n: np.where(x.T > 1, x.T, -1.0),
}
# Each takes an earlier array too, and may give a view of it.
DERIVED = {
    "alias": lambda a, i, n: a,
    "tail": lambda a, i, n: a[1:],
    "strided": lambda a, i, n: a[..., ::-2],
    "row": lambda a, i, n: a[-1],
    "column": lambda a, i, n: a[:, 0],
    "element view": lambda a, i, n: a[0, ...],
    "whole": lambda a, i, n: a[...],
    "row by data": lambda a, i, n: a[i[0]],
    "row by number": lambda a, i, n: a[n],
    "rows by array": lambda a, i, n: a[i],
    "row by 0-d array": lambda a, i, n: a[np.array(i[0])],
    "columns by list": lambda a, i, n: a[:, [1, 0]],
    "new axis": lambda a, i, n: a[None],
    "T": lambda a, i, n: a.T,
    "swapaxes": lambda a, i, n: np.swapaxes(a, 0, 1),
    "reshape": lambda a, i, n: a.reshape(-1),
    "reshape back": lambda a, i, n: a.reshape(a.shape[::-1]),
    "reshape F": lambda a, i, n: a.reshape(-1, order="F"),
    "reshape A": lambda a, i, n: a.reshape(-1, order="A"),
    "split axis": lambda a, i, n: a.reshape(2, -1),
    "ravel": lambda a, i, n: a.ravel(),
    "ravel K": lambda a, i, n: np.ravel(a, "K"),
    "flatten": lambda a, i, n: a.flatten(),
    "squeeze": lambda a, i, n: np.squeeze(np.asarray(a)),
    "flip": lambda a, i, n: np.flip(a),
    "unstack": lambda a, i, n: np.unstack(a)[0],
    "split": lambda a, i, n: np.array_split(a, 2, -1)[1],
    "diagonal": lambda a, i, n: np.einsum("ii->i", a),
    "view": lambda a, i, n: np.asarray(a).view(),
    "asarray": lambda a, i, n: np.asarray(a),
    "contiguous": lambda a, i, n: np.ascontiguousarray(a),
    "fortran": lambda a, i, n: np.asfortranarray(a),
    "astype": lambda a, i, n: a.astype(float, copy=False),
    "real": lambda a, i, n: a.real,
    "copy": lambda a, i, n: a.copy(),
    "copy K": lambda a, i, n: np.copy(a),
    "like": lambda a, i, n: np.ones_like(a),
    "sum": lambda a, i, n: a + a,
    "roll": lambda a, i, n: np.roll(a, 0),
    "diff": lambda a, i, n: np.diff(a, 0),
    "broadcast": lambda a, i, n: np.broadcast_arrays(a, a)[1],
    # These have no rule, and so work on constants alone.
    "rollaxis": lambda a, i, n: np.rollaxis(a, 1),
    "rot90": lambda a, i, n: np.rot90(a),
    "hsplit": lambda a, i, n: np.hsplit(a, [1])[1],
    "atleast_3d": lambda a, i, n: np.atleast_3d(a),
}


def augmented(a, b):
    a += b
    return a


def assigned(index):
    def write(a, b):
        a[index] = np.sum(b)

    return write


def augmented_part(a, b):
    a[1:] -= np.max(b)


def shifted(a, b):
    a[1:] = a[:-1]


def masked(a, b):
    a[a > 2] *= np.min(b)


def flat(a, b):
    a.flat = np.array(b)  # NumPy reads and writes these in turn, if they overlap.


def flat_part(a, b):
    a.flat[::2] = np.array(b)


# Each writes to the first of two earlier arrays.
WRITES = {
    "+=": augmented,
    "+= number": lambda a, b: augmented(a, 3),
    "+= sum": lambda a, b: augmented(a, np.sum(b)),
    "[...] =": assigned(...),
    "[0] =": assigned(0),
    "[[0, 0]] =": assigned([0, 0]),
    "[1:] -=": augmented_part,
    "overlap": shifted,
    "mask": masked,
    "flat": flat,
    "flat part": flat_part,
    "fill": lambda a, b: np.asarray(a).fill(7),
    "sort": lambda a, b: a.sort(),
    "out": lambda a, b: np.subtract(b, a, out=a),
    "out of another": lambda a, b: np.negative(b, out=a),
    "out where": lambda a, b: np.multiply(b, 2, out=a, where=a > 1),
    "out of a sum": lambda a, b: np.sum(b, 0, out=a),
    "out of cumsum": lambda a, b: np.cumsum(a, 0, out=a),
    "clip": lambda a, b: np.clip(a, 1, 4, out=a),
    "copyto": lambda a, b: np.copyto(a, b),
    "add.at": lambda a, b: np.add.at(a, [0, 0], 1),
    "fill_diagonal": lambda a, b: np.fill_diagonal(a, np.max(b)),
    "put": lambda a, b: np.put(a, [0], 9),
    "putmask": lambda a, b: np.putmask(a, a > 1, 5),
}

_earlier = st.integers(0, 3)
STEPS = st.one_of(
    st.tuples(st.sampled_from([("derive", name) for name in DERIVED]), _earlier, _earlier),
    st.tuples(st.sampled_from([("write", name) for name in WRITES]), _earlier, _earlier),
)


def run(sources, steps, x, v, i, n):
    arrays = [SOURCES[name](x, v, i, n) for name in sources]
    for (kind, name), first, second in steps:
        a, b = arrays[-1 - first % len(arrays)], arrays[-1 - second % len(arrays)]
        result = DERIVED[name](a, i, n) if kind == "derive" else WRITES[name](a, b)
        arrays += [] if result is None else [result]
    return arrays


def valid_steps(sources, steps, arguments):
    kept = []
    for step in steps:
        try:
            with warnings.catch_warnings(action="error"):
                run(sources, [*kept, step], *arguments)
        except (ValueError, TypeError, IndexError, AttributeError, Warning):
            continue
        kept.append(step)
    return kept


@pytest.mark.parametrize("order", "CF")
def test_aliases(order, quick_compiles):
    x = np.arange(6.0).reshape(2, 3).copy(order)
    arguments, answered = (x, np.array([3.0, -1, 2]), np.array([1, 0]), 1), []

    @given(
        st.lists(st.sampled_from(list(SOURCES)), min_size=1, max_size=2),
        st.lists(STEPS, min_size=4, max_size=12),
        st.lists(st.integers(0, 15), min_size=1, max_size=4),
    )
    def agrees(sources, steps, shown):
        steps = valid_steps(sources, steps, arguments)

        def program(*given):
            arrays = run(sources, steps, *given)
            return [np.asarray(arrays[at % len(arrays)]) for at in (0, *shown)]

        try:
            got = actc.jit(program)(*arguments)
        except actc.TraceError:
            answered.append(False)
            return
        answered.append(True)
        for ours, theirs in zip(got, program(*arguments), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)

    agrees()
    assert np.mean(answered) > 0.6
