"""The site model, image registration, asset matching and switch positions."""
