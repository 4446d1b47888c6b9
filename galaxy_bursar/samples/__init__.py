"""The sample files, for `bursar init` and the sandbox. In the source they are links to the top."""

from importlib.resources import files


def read_sample(name: str) -> str:
    return (files(__name__) / f"{name}.sample").read_text(encoding="utf-8")
