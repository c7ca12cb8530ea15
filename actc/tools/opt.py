"""`actc-opt`: runs passes on IR text."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from actc.dialects import kernel
from actc.dialects.base import OpError
from actc.errors import ActcError
from actc.lowering.c.files import WholeProgram
from actc.lowering.cuda.host import CudaProgram
from actc.lowering.pipeline import PASSES, preparations, run_passes
from actc.lowering.targets import CUDA
from actc.passes.rewriter import functions
from actc.reader import Diagnostic, first_line, parse, verify

_SEPARATOR = re.compile(r"^// -----[ \t]*$", re.MULTILINE)
_EXPECTED = re.compile(r"expected-error\s*(?:@([+-]\d+|below|above))?\s*\{\{(.*?)\}\}")


def read_pipeline(text: str) -> list[ModulePass]:
    """Every pass runs on all functions, so MLIR's nesting only needs to balance."""
    flat, opened = re.subn(r"\b(?:builtin\.module|func\.func|any)\s*\(", "", text)
    if flat.count(")") != opened or "(" in flat:
        raise Diagnostic(
            f"the pipeline {text!r} has parentheses that are not those of builtin.module or func.func"
        )
    flat = re.sub(r"\s*(?=\{)", "", re.sub(r"\s*,\s*", ",", flat.replace(")", "").strip())).strip(",")
    try:
        specs = list(parse_pipeline(flat))
        for spec in specs:
            if spec.name not in PASSES:
                raise Diagnostic(f"there is no pass {spec.name!r}; the passes are {', '.join(PASSES)}")
        return [PASSES[spec.name].from_spec(spec) for spec in specs]
    except (ArgSpecParseError, ValueError, TypeError) as error:
        raise Diagnostic(
            f"the pipeline {text!r} is malformed: {str(error).strip().splitlines()[-1].strip()}"
        ) from None


def _steps(passes: Sequence[ModulePass], module: ModuleOp) -> Iterator[ModulePass]:
    for step in passes:
        for needed in preparations(step, module):
            needed.apply(Context(), module)
        yield from run_passes([step], module)


def process(text: str, passes: Sequence[ModulePass], options: argparse.Namespace) -> str:
    module, positions = parse(text)
    start = min((positions.get(f, 0) for f in functions(module) if not kernel.is_outlined(f)), default=0)
    try:
        for step in _steps(passes, module):
            verify(module, positions)
            if options.print_between_passes:
                print(
                    f"// -----// IR Dump After {step.name} //----- //\n{kernel.to_text(module)}",
                    file=sys.stderr,
                )
        if options.target == "mlir":
            return kernel.to_text(module, options.print_op_generic)
        public = list(filter(kernel.is_public, functions(module)))
        if len(public) != 1:
            raise Diagnostic(f"C is printed for one public function, but there are {len(public)}", start)
        is_for_gpu = kernel.attribute(public[0], "target") == CUDA.name
        return (CudaProgram if is_for_gpu else WholeProgram)(public[0]).source()
    except Diagnostic as error:
        raise Diagnostic(error.message, error.position or start) from None
    except OpError as error:
        raise Diagnostic(first_line(error), positions.get(error.op, start)) from None
    except Exception as error:  # IR that verifies may still be at the wrong stage for a pass.
        cause = (
            first_line(error)
            if isinstance(error, ActcError)
            else f"the pipeline cannot handle this IR ({first_line(error)})"
        )
        raise Diagnostic(cause, start) from None


def _expectations(text: str) -> dict[int, str]:
    """For `--verify-diagnostics`: the text expected of an error on each line."""
    return {
        number + int({"below": "1", "above": "-1", "": "0"}.get(where) or where): message
        for number, line in enumerate(text.split("\n"), 1)
        for where, message in _EXPECTED.findall(line)
    }


def run(name: str, text: str, options: argparse.Namespace) -> tuple[str, list[str]]:
    """The output, and the error lines."""
    try:
        passes = read_pipeline(options.pass_pipeline)
    except Diagnostic as error:
        return "", [f"{name}:1:1: error: {error.message}"]
    outputs, errors, skipped = list[str](), list[str](), 0
    for chunk in _SEPARATOR.split(text) if options.split_input_file else [text]:
        expected = _expectations(chunk) if options.verify_diagnostics else {}
        try:
            outputs.append(process(chunk, passes, options))
        except Diagnostic as error:
            before = chunk[: error.position].split("\n")
            if expected.get(len(before), "\0") in error.message:
                del expected[len(before)]
            else:
                errors.append(f"{name}:{skipped + len(before)}:{len(before[-1]) + 1}: error: {error.message}")
        errors += [
            f"{name}:{skipped + line}:1: error: expected error {{{{{m}}}}} was not produced"
            for line, m in expected.items()
        ]
        skipped += chunk.count("\n")
    return "// -----\n".join(outputs), errors


def _command_line() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:22}{(kind.__doc__ or '').splitlines()[0]}" for name, kind in PASSES.items())
    parser = argparse.ArgumentParser(
        prog="actc-opt",
        description="Run passes on actc's IR.",
        epilog=f"passes:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="IR text, or - for standard input"
    )
    parser.add_argument(
        "-p",
        "--pass-pipeline",
        default="",
        metavar="PIPELINE",
        help="a,b{option=1} or builtin.module(a,func.func(b))",
    )
    parser.add_argument("-t", "--target", choices=("mlir", "c"), default="mlir", help="what to print")
    parser.add_argument(
        "-o", "--output", default="-", metavar="FILE", help="written only if there is no error"
    )
    parser.add_argument(
        "--split-input-file", action="store_true", help="treat each part between `// -----` lines by itself"
    )
    parser.add_argument(
        "--verify-diagnostics",
        action="store_true",
        help="match errors with `expected-error {{...}}` comments",
    )
    parser.add_argument(
        "--print-between-passes",
        "--mlir-print-ir-after-all",
        action="store_true",
        help="print the IR to standard error after each pass",
    )
    parser.add_argument(
        "--print-op-generic", "--mlir-print-op-generic", action="store_true", help="print MLIR's generic form"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _command_line().parse_args(argv)
    name = "<stdin>" if options.file == "-" else options.file
    try:
        data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
        text = re.sub("\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))
        output, errors = run(name, text, options)
        if not errors and options.output == "-":
            sys.stdout.write(output)
            sys.stdout.flush()
        elif not errors:
            Path(options.output).write_text(output, encoding="utf-8")
    except OSError as error:
        errors = [f"{error.filename or name}:1:1: error: {error.strerror}"]
    for line in errors:
        print(line, file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main())
