import pytest

from galaxy_runner.portal.workflow_field import bounds_of, listed_values


@pytest.mark.parametrize(
    ("attributes", "options", "listed"),
    [
        ('type="integer" min="0" value="" optional="true"', "", []),
        ('type="integer" min="1" max="3" value="2"', "", ["1", "2", "3"]),
        ('type="integer" min="1" max="900000" value="2500"', "", []),
        ('type="float" min="0.5" max="9" value="1"', "", []),
        ('type="boolean" checked="true"', "", ["true", "false"]),
        ('type="select"', '<option value="1" selected="true">One</option><option value="2"/>', ["1", "2"]),
    ],
)
def test_galaxy_is_given_the_values_of_fields_that_have_few(attributes, options, listed):
    assert listed_values(f'<param name="size" {attributes}>{options}</param>') == listed


def test_bounds_that_no_list_can_keep_are_left_to_the_runner():
    params = {
        "time": '<param name="time" type="float" min="0.5" max="9" help="In hours."/>',
        "memory": '<param name="memory" type="integer" max="900000"/>',
        "nodes": '<param name="nodes" type="integer" max=""/>',
    }
    assert bounds_of(params, {"time"}) == {"time": ["0.5", "9"]}
    assert bounds_of(params, {"memory", "nodes", "other"}) == {"memory": ["", "900000"]}
