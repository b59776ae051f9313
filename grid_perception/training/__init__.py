"""Datasets, networks, training, evaluation and export. Not needed at run time on a robot.

Each module or subpackage imports only those before it: distributed, optimiser, schedule, loop, data,
evaluation, export, networks, recipe, papers, tasks.
"""
