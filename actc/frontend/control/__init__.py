"""Python's `for`, `while` and `if` as loops and branches of the IR.

`rewriting` makes a function's syntax tree call `runtime`, which traces a body once, finds what it changes,
and leaves the statement to Python where that would not do what Python does.
"""
