"""What a traced function sees in place of its globals, closure and defaults.

`math.erf(x)`, `np.zeros(n)` and `table[i]` bypass NumPy's dispatch, and the stand-ins reach them.
Each read is also a guard, so that rebinding what the function reads makes it trace again. The real
modules are never patched, since other threads use them.
"""
