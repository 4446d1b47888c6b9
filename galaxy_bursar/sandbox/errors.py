"""What can go wrong with the sandbox."""


class SandboxError(Exception):
    """A service could not be started, reached or stopped. The message is meant for the operator."""


class MissingProgram(SandboxError):
    def __init__(self, program: str, remedy: str) -> None:
        super().__init__(f"{program} is not installed: {remedy}.")


class UnusableDirectory(SandboxError):
    """The sandbox cannot go where it was told to."""
