"""What is read from a resubmitted job's destination."""

from unittest.mock import Mock

from galaxy_runner.runner.job_description import _own_params


def test_a_rules_destination_without_an_id_is_not_taken_for_the_default():
    params = {"nativeSpecification": "--mem=900", "bursar_free": True}
    default = Mock(params={"native_specification": "--mem=100"})
    job_config = Mock(destinations={"slurm": [default]}, get_destination=lambda _: default)
    wrapper = Mock(job_destination=Mock(id=None, params=params), app=Mock(job_config=job_config))
    assert _own_params(wrapper, is_resubmission=True) == params
