"""The console's HTTP endpoints, one module for each screen."""
