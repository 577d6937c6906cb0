"""The error that users can put right themselves."""


class InputError(ValueError):
    """Bad audio, settings or files. The message is one line that gives the cause and the cure."""
