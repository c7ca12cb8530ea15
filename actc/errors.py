"""The exceptions that actc raises."""


class ActcError(Exception):
    """The base of every error that is actc's own."""

    __module__ = "actc"


class TraceError(ActcError):
    """The function does something that actc cannot compile."""

    __module__ = "actc"


class CompileError(ActcError):
    """The program cannot be turned into machine code here."""

    __module__ = "actc"


class LimitError(ActcError):
    """The program is past one of the limits in the manual."""

    __module__ = "actc"
