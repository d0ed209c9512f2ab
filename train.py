"""The same as `segharness train`."""

import sys

from segharness.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
