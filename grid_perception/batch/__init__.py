"""Batch inspection of recorded files, on local threads or a Ray cluster, with resumption."""
