"""What an installation gets, which the editable one under the other tests does not show."""

import ast
import configparser
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("*/py.typed"))


def test_the_wheel_holds_every_file_of_the_packages_and_none_of_an_earlier_build(tmp_path):
    for package in PACKAGES:
        litter = shutil.ignore_patterns("__pycache__", ".*", "*~")
        shutil.copytree(ROOT / package, tmp_path / package, symlinks=True, ignore=litter)
    for path in [*ROOT.glob("setup.*"), ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("*.sample")]:
        shutil.copy(path, tmp_path)
    expected = {
        str(path.relative_to(tmp_path)): path.read_bytes()
        for path in tmp_path.glob("*/**/*")
        if not path.is_dir()
    }
    leftover = tmp_path / "build/lib/cluster_state/glue"
    leftover.mkdir(parents=True)
    (leftover / "__init__.py").touch()

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
    assert "galaxy_bursar/samples/bursar.yml.sample" in packed
    assert packed.keys() == expected.keys()
    assert [name for name in packed if packed[name] != expected[name]] == []


def distribution_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def imported_modules():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_the_requirements_are_what_the_source_imports():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = set(map(distribution_name, setup["options"]["install_requires"].split()))
    extras = [text for name, text in setup["options.extras_require"].items() if name != "dev"]
    optional = set(map(distribution_name, " ".join(extras).split()))

    modules = {module.partition(".")[0] for module in imported_modules()}
    # Galaxy is many distributions, and pydantic chooses its own core.
    modules -= {*sys.stdlib_module_names, *PACKAGES, "galaxy", "pydantic_core"}
    providers = packages_distributions()
    imported = {distribution_name(providers.get(module, [module])[0]) for module in modules}

    assert imported - required - optional == set()
    assert required - imported == {"drmaa"}
