"""Five published detection methods and their baselines. `recipes.py` is the entry point.

The names of submodules, parameters and buffers are state dict keys in training checkpoints.
"""
