"""`python -m cvxgraph` is the `cvxgraph` command."""

import sys

from cvxgraph.cli import main

if __name__ == "__main__":
    sys.exit(main())
