"""The work list: the defects to repair, by line and tower, with what was not inspected."""
