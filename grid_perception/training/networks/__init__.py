"""Defines the default detector, its loss, and the layers that other networks share."""
