"""The `cuda` engine: all that the rest of primlab asks of the driver."""

from collections.abc import Callable
from typing import ClassVar

from primlab.engines.cuda import driver
from primlab.engines.cuda.card import HOPPER, Card
from primlab.engines.cuda.memory import DeviceMemory
from primlab.engines.engine import Engine, Implementation
from primlab.engines.plan import Plan
from primlab.locks import imported
from primlab.memory.buffer import Memory
from primlab.ops.descriptor import Descriptor
from primlab.words import format_bytes

IMAGINED_CARD = Card("NVIDIA H100", HOPPER, 132, 227 << 10, 50 << 20)


class CudaEngine(Engine):
    name = "cuda"
    aliases = ("gpu",)
    kind = "gpu"
    listing = "PTX"
    memory = DeviceMemory
    about: ClassVar = {
        "stream": "One pass with up to 16 bytes a thread, and tiles for a transposed source.",
        "rows": "A group of threads shares each row, and they merge their totals.",
        "flash": "Fused attention: a block keeps some queries, and passes once over the keys.",
        "unpack": "Tensor cores, for 4-bit and 8-bit weights that stay packed until they are used.",
        "wgmma": "Hopper's tensor cores: four warps multiply tiles that TMA fetches.",
        "mma": "The tensor cores of Ampere and later, driven by one warp at a time.",
        "tiled": "Tiles in shared memory and plain multiply-adds, for any card and type.",
    }

    def __init__(self, card: Card | None = None) -> None:
        """Given a `card`, it plans for that one, which need not be there."""
        self._card = card

    @property
    def card(self) -> Card:
        return self._card or driver.current_card()

    @property
    def card_name(self) -> str:
        return self.card.name

    def why_unavailable(self) -> str | None:
        return driver.why_unavailable()

    def status(self, impl: str, plan: Plan) -> str:
        return f"{plan.device}, {format_bytes(driver.free_memory())} free"

    def implementations(self, descriptor: Descriptor, threads: int) -> list[Implementation]:
        card = self.card  # which declines before the compiler is imported
        entries = imported(f"{__package__}.plan").implementations(descriptor, card)
        return [Implementation(*entry) for entry in entries]

    def stand_in(self) -> Engine:
        return CudaEngine(IMAGINED_CARD) if self.why_unavailable() else self

    def capability_without_card(self) -> tuple[int, int] | None:
        """What to compile for where there is no card, if there is a compiler."""
        return None if driver.why_no_compiler() else IMAGINED_CARD.capability

    def resident(self, memory: Memory) -> Memory:
        return DeviceMemory.copy_of(memory)

    def require_memory(self, size: int, what: str) -> None:
        driver.require_memory(size, what)

    def copy(self, target: Memory, source: Memory) -> None:
        """The bytes of one memory into another of its layout. Either may be on the host."""
        driver.copy(target.address, source.address, source.md.reach)

    def wait(self, stream: int) -> None:
        driver.wait(stream)

    def seconds(self, enqueue: Callable[[], None], calls: int, is_warm: bool, stream: int) -> float:
        """By the card's own clock, for the work that `calls` of `enqueue` put on a stream."""
        return imported(f"{__package__}.clock").seconds(enqueue, calls, is_warm, stream)

    def peak_work(self) -> list[tuple[Callable[[int], float], int]]:
        """Timers of a copy, of multiply-adds and of any tensor cores, with bytes or flops."""
        return imported(f"{__package__}.ceilings").peak_work(self.card)
