"""Exports reviewed findings, and the output of `detect`, as labelled datasets."""
