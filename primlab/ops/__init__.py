"""One module a primitive: its problem, options, rules, cost and NumPy reference."""

from primlab.ops.binary import Binary
from primlab.ops.eltwise import Eltwise
from primlab.ops.matmul import Matmul
from primlab.ops.problem import Problem
from primlab.ops.reorder import Reorder
from primlab.ops.softmax import Softmax
from primlab.ops.zero_pad import ZeroPad

PROBLEMS: dict[str, type[Problem]] = {
    problem.driver: problem for problem in (Binary, Matmul, Reorder, Eltwise, Softmax, ZeroPad)
}
