import re

import pytest

from primlab.engines.cpu import ceilings, compiler
from tests.engines.cpu.targets import FOREIGN_TARGETS


@pytest.mark.parametrize(("name", "instruction"), [("linux arm64", "fmla"), ("avxvnni", "vfmadd")])
def test_the_loop_only_multiplies_and_adds(name, instruction):
    target = FOREIGN_TARGETS[name]
    text = compiler.assembly(compiler.Routine(ceilings.emit_multiply_adds, None, target))
    loop = re.search(r"^(\.LBB\w+):.*\1", text, re.M | re.S)[0]
    assert loop.count(instruction) == ceilings._chains(target)
    assert "mov" not in loop
