import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.needs import ROOT


def plain_name(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_the_package_declares_what_it_imports_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = set(map(plain_name, project["dependencies"]))
    extras = project["optional-dependencies"].values()
    declared = required | {plain_name(requirement) for extra in extras for requirement in extra}

    source = "".join(path.read_text() for path in ROOT.glob("agui_trio/**/*.py"))
    statement = r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )"
    modules = {"".join(found) for found in re.findall(statement, source, re.M)}
    providers = packages_distributions()
    imported = [
        set(map(plain_name, providers.get(module, [module])))
        for module in modules - sys.stdlib_module_names
    ]
    assert [names for names in imported if not names & declared] == []
    assert required.difference(*imported) == set()
