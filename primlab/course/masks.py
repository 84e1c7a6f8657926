"""The exercises on broadcasting and masks."""

from typing import Any

from primlab.course.drawing import feeding
from primlab.course.feedback import Exercises, Feedback, right, shape, whole
from primlab.errors import InvalidArguments
from primlab.ops import Binary, Matmul
from primlab.ops.problem import Problem
from primlab.views.layout import operands


def _mask(problem: Problem, name: str, varying: str, answer: Any) -> Feedback:
    axes, mask = problem.axes(problem.describe().args[name].spans), whole(answer, 0)
    dims = [axes.index(axis) for axis in varying]
    wanted = sum(1 << d for d in dims)
    if mask == wanted:
        worths = ", and ".join(f"{axes[d]} is dim {d}, worth {1 << d}" for d in dims)
        return right(f"Counted from the left, {worths}.")
    if mask >> len(axes):
        message = f"The mask {mask} has a bit past the last dim, {axes[-1]}."
        return Feedback(False, f"{message} Add up one power of two for each dim that varies.")
    along = ", ".join(axis for d, axis in enumerate(axes) if mask >> d & 1) or "nothing"
    message = f"With the mask {mask} it varies along {along}, not {', '.join(varying)}."
    if mask == sum(1 << len(axes) - 1 - d for d in dims):
        message += " That is what counting from the right gives."
    return feeding(message, operands.with_mask(problem, name, mask), name)


def _numpy_shape(answer: Any) -> Feedback:
    full, given = (2, 3, 3, 3), shape(answer)
    if len(given) > len(full):
        raise InvalidArguments(f"x has {len(full)} dims, so give no more than that")
    aligned = (1,) * (len(full) - len(given)) + given
    if aligned == (1, 3, 1, 1):
        return right("With all four dims written, `(1, 3, 1, 1)`, NumPy and oneDNN agree.")
    if any(size not in (1, whole_size) for size, whole_size in zip(aligned, full, strict=True)):
        message = f"NumPy cannot stretch `{aligned}` to `{full}`: each size is 1, or that of x."
        return Feedback(False, message)
    padded = f" as `{aligned}`," * (aligned != given)
    message = f"NumPy takes `{given}`{padded} with no error. This is what it then does."
    return feeding(message, Binary(full, aligned, alg="mul"), "src1")


EXERCISES: Exercises = {
    "3.1": lambda answer: _mask(
        Binary((2, 3, 4, 4), (2, 3, 4, 4), post_ops="mul:f32"), "post_ops.0", "nc", answer
    ),
    "3.2": lambda answer: _mask(
        Matmul((2, 2, 3), (2, 3, 3), dt="u8:s8:f32", scales="wei:per_oc"), "scales.wei", "n", answer
    ),
    "3.3": _numpy_shape,
}
