"""The patrol report, the work list of line defects and the material audit, as HTML and data files."""
