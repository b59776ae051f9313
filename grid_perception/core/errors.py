"""The exception type for errors that are reported to the user."""


class UserError(Exception):
    """Signals a failure whose message states the cause, and is shown without a traceback."""
