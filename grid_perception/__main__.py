"""Runs the command line interface as `python -m grid_perception`."""

from grid_perception.cli import main

main()
