"""`ref`: the NumPy reference as an implementation. It takes every problem."""

from collections.abc import Mapping

from primlab.kernels.plan import Launch, Plan
from primlab.memory.buffer import Memory, clear_padding
from primlab.memory.dims import windows
from primlab.ops.reference import Reader, evaluate


class ReferencePlan(Plan):
    def compile(self) -> None:
        """NumPy needs no compiling."""

    def bind(self, memories: Mapping[str, Memory]) -> Launch:
        descriptor = self.descriptor

        def launch() -> None:
            read = Reader(descriptor, memories)
            for window in windows(descriptor.dst.dims, descriptor.window_shape):
                for name, values in evaluate(read, window).items():
                    memories[name].write(window, values)
            for name, argument in descriptor.args.items():
                if argument.is_output:
                    clear_padding(memories[name])

        return launch
