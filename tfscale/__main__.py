"""The entry point of `python -m tfscale`."""

from tfscale.cli.app import main

main()
