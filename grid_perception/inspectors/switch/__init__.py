"""Switch detection and angle measurement."""
