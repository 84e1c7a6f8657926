"""One partition of a job."""

from collections.abc import Callable, Mapping

from primlab.engines.plan import Launch
from primlab.graph.parts import Tensor
from primlab.graph.values import number_in
from primlab.memory.buffer import Memory


class BoundPartition:
    """Its launches are bound for the values of some scalars, and again when those change."""

    def __init__(
        self,
        scalars: Mapping[Tensor, Memory],
        bind: Callable[[Mapping[str, float]], list[Launch]],
    ) -> None:
        self._bind = bind
        self._numbers = _read({t: memory for t, memory in scalars.items() if t.constant})
        self._varying = {t: memory for t, memory in scalars.items() if not t.constant}
        self.launches = bind(self._numbers)

    def __call__(self) -> None:
        if self._varying and (numbers := self._numbers | _read(self._varying)) != self._numbers:
            self.launches, self._numbers = self._bind(numbers), numbers
        for launch in self.launches:
            launch()


def _read(scalars: Mapping[Tensor, Memory]) -> dict[str, float]:
    return {t.name: number_in(memory) for t, memory in scalars.items()}
