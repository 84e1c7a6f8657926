"""From a kernel to its source and back. The rungs, the editor and tracing all come this way."""

import ast
import contextlib
import functools
import hashlib
import inspect
import linecache
import re
import textwrap
import warnings
from typing import Any

from primlab.errors import InvalidArguments
from primlab.ladders.coverage import NoLadder, recipe_for
from primlab.ladders.post_ops import post_ops_function
from primlab.ladders.recipe import Function
from primlab.ops.problem import Problem
from primlab.runtime.grids import python_of

_IMPORTS = {
    "cpu": "import math\n\nimport numba\nimport numpy as np\nfrom numba import njit, prange\n"
    "from numpy import float32, inf\n",
    "cuda": "import math\n\nimport numba\nimport numpy as np\nfrom numba import cuda\n"
    "from numpy import float32, inf, uint32\n\nimport primlab as pl\nfrom primlab import launch\n"
    "from primlab.ladders.cuda.memory import MEMORY\n",
}
_PASTED = str.maketrans("\N{NO-BREAK SPACE}", " ", "\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}\f")
_DECORATORS = {"cpu": '@njit(error_model="numpy")', "cuda": "@cuda.jit(device=True)"}


def source_of(kernel: Any) -> str:
    """The function with its decorator, as the editor shows it."""
    return textwrap.dedent(inspect.getsource(python_of(kernel)))


def preamble(problem: Problem, engine: str = "cpu") -> str:
    """What a kernel's source may take for granted: the imports, and the problem's constants.

    A problem that no ladder covers has no constants.
    """
    constants: dict[str, object] = {}
    with contextlib.suppress(NoLadder):
        recipe, descriptor = recipe_for(problem, engine), problem.describe()
        constants |= recipe.constants(descriptor)
        if "post_ops" in recipe.options:
            constants["POST_OPS"] = post_ops_function(descriptor.attributes.post_ops)
    values, functions = "", ""
    for name, value in constants.items():
        if isinstance(value, Function):
            body = textwrap.indent(value.body, "    ")
            functions += f"\n\n{_DECORATORS[engine]}\ndef {name}({value.parameters}):\n{body}\n"
        else:
            values += f"{name} = {value!r}\n"
    return _IMPORTS[engine] + f"\n{values}" * bool(values) + functions


def kernel_from(source: str, problem: Problem, engine: str = "cpu") -> Any:
    """Run `source` after the preamble, and give the last function that it defines.

    Errors and `source_of` count lines from the first of `source`. The same source with the same
    constants gives the same function, so nothing is compiled twice.
    """
    return _defined(preamble(problem, engine), as_typed(source))


def as_typed(source: str) -> str:
    """Without what pasting may bring, such as a margin or prompts. Each line keeps its number."""
    text = re.sub(r"\r\n?", "\n", source).translate(_PASTED)
    text = re.sub(r"(?m)^ *```\w*$", "", text)
    if text.lstrip().startswith(">>>"):
        text = re.sub(r"(?m)^ *(>>>|\.\.\.) ?", "", text)
    text = textwrap.dedent(text)
    # A selection often starts inside the first line's margin, and a comment may stand outside it.
    flush = re.sub(r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*", r"\1", text)
    margins = sorted(set(re.findall(r"(?m)^([ \t]*)def ", text)), key=len)
    readings = [text, flush, *(re.sub(f"(?m)^{margin}", "", flush) for margin in margins)]
    return next(filter(_is_well_indented, readings), text)


def _is_well_indented(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except (SyntaxError, ValueError) as error:
        return not isinstance(error, IndentationError)
    return True


@functools.lru_cache(maxsize=256)
def _defined(before: str, source: str) -> Any:
    namespace: dict[str, Any] = {"__name__": "__main__"}
    _execute(before, "preamble", namespace)
    file = _execute(source, "kernel", namespace)
    codes = {
        code.co_firstlineno: value
        for value in namespace.values()
        if (code := getattr(getattr(value, "py_func", value), "__code__", None))
        and code.co_filename == file
    }
    if not codes:
        raise InvalidArguments("the source defines no function: a kernel starts with def")
    return codes[max(codes)]


def _execute(source: str, kind: str, namespace: dict[str, Any]) -> str:
    file = f"<{kind} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    # With no time of change, linecache never looks for the file on disk.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    return file
