"""A site whose bank is Gold. The policy only ever sees its prices."""

from accounting.bank import Run
from accounting.settings import Rates

GOLD = "gold: {address: localhost, key_file: key, actor: portal, machine: hpc}\n"


def priced_by(multipliers):
    return lambda resources: Rates(partitions=multipliers).price([Run(resources, 24 * 3600)])
