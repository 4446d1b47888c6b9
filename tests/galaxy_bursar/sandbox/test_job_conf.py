from xml.etree import ElementTree

import yaml

from galaxy_bursar.samples import read_sample
from tests.services.galaxy import merged


def parameters(element):
    return {parameter.get("id"): parameter.text for parameter in element.findall("param")}


def test_the_two_samples_say_the_same():
    xml = ElementTree.fromstring(read_sample("job_conf.xml"))
    conf = yaml.safe_load(read_sample("job_conf.yml"))
    runners = {p.get("id"): {"load": p.get("load"), **parameters(p)} for p in xml.iter("plugin")}
    assert runners == {name: merged(runner, {"workers": None}) for name, runner in conf["runners"].items()}
    destinations = {
        d.get("id"): {"runner": d.get("runner"), **parameters(d)} for d in xml.iter("destination")
    }
    assert destinations == conf["execution"]["environments"]
    assert {g.get("id"): g.text.split(",") for g in xml.iter("group")} == conf["resources"]["groups"]
    assert [(t.get("id"), t.get("class"), t.get("destination")) for t in xml.iter("tool")] == [
        (tool.get("id"), tool.get("class"), tool["environment"]) for tool in conf["tools"]
    ]


def test_the_samples_show_every_field_of_the_form():
    fields = [
        field.get("name") for field in ElementTree.fromstring(read_sample("job_resource_params_conf.xml"))
    ]
    assert fields == yaml.safe_load(read_sample("job_conf.yml"))["resources"]["groups"]["all"]


def test_merging_joins_lists_and_removes_what_is_none():
    base = {"tools": [1], "runners": {"a": 1, "b": 2}}
    extra = {"tools": [2], "runners": {"a": None, "c": 3}}
    assert merged(base, extra) == {"tools": [1, 2], "runners": {"b": 2, "c": 3}}
    assert base == {"tools": [1], "runners": {"a": 1, "b": 2}}
