"""Lets `lit tests/filecheck` run these tests, as pytest does through test_filecheck.py."""

import os
import sys

import lit.formats

config = globals()["config"]
config.name = "actc"
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir"]
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.environment["ACTC_MACHINE"] = "l1=32768,l2=524288,dots=0"  # Schedules depend on it.
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
