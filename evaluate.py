"""The same as `segharness evaluate`."""

import sys

from segharness.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
