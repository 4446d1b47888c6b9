"""Slurm specifications: parsed once into a value, and rendered in one form."""

from galaxy_runner.spec.drmaa import drmaa_problems
from galaxy_runner.spec.model import Footprint, Memory, NodeSize, Spec, UnknownNodeSize
from galaxy_runner.spec.options import Option
from galaxy_runner.spec.parse import clusters_named_in, parse_spec
from galaxy_runner.spec.values import SpecError

__all__ = [
    "Footprint",
    "Memory",
    "NodeSize",
    "Option",
    "Spec",
    "SpecError",
    "UnknownNodeSize",
    "clusters_named_in",
    "drmaa_problems",
    "parse_spec",
]
