import pytest

from galaxy_runner.portal.workflow_field import bounds_of, workflow_field


@pytest.mark.parametrize(
    ("attributes", "options", "offered"),
    [
        ('type="integer" min="0" value="" optional="true"', "", None),
        ('type="integer" min="1" max="3" value="2"', "", {"1": "1", "2": "2", "3": "3"}),
        ('type="integer" min="1" max="900000" value="2500"', "", None),
        ('type="float" min="0.5" max="9" value="1"', "", None),
        ('type="boolean" checked="true"', "", {"true": "Yes", "false": "No"}),
        (
            'type="select"',
            '<option value="1" selected="true">One</option><option value="2"/>',
            {"1": "One", "2": "2"},
        ),
    ],
)
def test_a_field_starts_blank_and_can_send_only_text(attributes, options, offered):
    field = workflow_field(f'<param name="size" {attributes}>{options}</param>')
    assert (field["optional"], field["value"]) == (True, None)
    assert not {"min", "max"} & set(field)
    assert (field["type"] == "select") == bool(offered)
    assert {each["value"]: each["label"] for each in field.get("data", ())} == (offered or {})


def test_bounds_that_no_list_can_keep_are_told_and_left_to_the_runner():
    params = {
        "time": '<param name="time" type="float" min="0.5" max="9" help="In hours."/>',
        "memory": '<param name="memory" type="integer" max="900000"/>',
        "nodes": '<param name="nodes" type="integer" max=""/>',
    }
    assert workflow_field(params["time"])["help"] == "In hours. At least 0.5. At most 9."
    assert bounds_of(params, {"memory", "nodes", "other"}) == {"memory": ["", "900000"]}
