import subprocess
import sys

import pytest

LAZILY = "import sys; from nightcrew import lazy_imports; lazy_imports.install()\n"


def printed(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_a_type_is_loaded_at_its_first_use():
    is_loaded = "print('openai.types.batch' in sys.modules)\n"
    program = f"import openai.types\n{is_loaded}from openai.types import Batch\n{is_loaded}"
    assert printed(LAZILY + program).split() == ["False", "True"]


@pytest.mark.parametrize("package", ["openai.types", "openai.types.responses", "anthropic.types.beta"])
def test_a_package_gives_the_same_names_as_it_does_by_itself(package):
    show = f"import {package} as p\nfor name in NAMES: print(name, getattr(p, name))"
    names = printed(f"import {package} as p; print([n for n in vars(p) if n[0].isupper()])").strip()
    assert len(names) > 1000
    assert printed(LAZILY + show.replace("NAMES", names)) == printed(show.replace("NAMES", names))
