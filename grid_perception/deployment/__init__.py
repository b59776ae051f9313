"""Process plans, supervision and DDS isolation."""
