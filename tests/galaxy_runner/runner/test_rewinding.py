"""What is left of an output when a run is thrown away."""

import os

import pytest

from galaxy_runner.runner.rewinding import _empty


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_that_the_tool_linked_as_its_output_stays_whole(tmp_path, link):
    given, output = tmp_path / "input", tmp_path / "output"
    given.write_text("reads")
    link(given, output)
    _empty(str(output))
    assert (given.read_text(), output.read_text()) == ("reads", "")
