"""`python -m actc`, the same as the `actc` command."""

import sys

from actc.tools.cli import main

sys.exit(main())
