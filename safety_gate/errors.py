"""The errors that reach a user as a message rather than a traceback."""


class Refusal(ValueError):
    """Bad input, or a request that cannot be honoured. The message names the cause and the way on."""


class LockError(RuntimeError):
    """The threshold was read before its lock, or changed after it."""
