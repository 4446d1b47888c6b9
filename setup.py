"""The settings are in setup.cfg."""

import shutil

from setuptools import setup

# pip builds in the checkout, and would also pack what an older release left there.
# An old package would then hide a new module of the same name.
shutil.rmtree("build/lib", ignore_errors=True)
setup()
