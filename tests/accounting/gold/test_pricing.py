"""What Gold is told about a run that its job properties cannot describe."""

from types import SimpleNamespace

from accounting.bank import Resources, Run
from accounting.gold.pricing import GoldPricing


class Quotes:
    """A credit a second for each processor, and 100 for each GPU."""

    def call(self, request):
        job = request.job
        assert type(job.get("GPUs", 0)) is int
        return SimpleNamespace(count=(job["Processors"] + 100 * job.get("GPUs", 0)) * job["WallDuration"])


def test_a_share_of_a_gpu_is_priced_between_two_whole_counts():
    pricing = GoldPricing(Quotes(), {})
    quarter, whole = (Run(Resources(cpus=1, gpus=gpus), 10) for gpus in (0.25, 1))
    assert (pricing.price([quarter]), pricing.price([whole])) == (260, 1010)
    assert pricing.job([quarter]) == pricing.job([whole]) | {"Charge": 260}
