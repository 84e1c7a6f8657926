"""What the primitives with any number of sources share: concat and sum."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from primlab.errors import InvalidArguments
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.memory.tags import check_tag
from primlab.ops.arguments import Argument, settled_tensor, tensor
from primlab.ops.options import EACH_SOURCE, OPTIONAL_DTYPE, TAG, Option, per_source
from primlab.ops.problem import Problem

T = TypeVar("T")
_OPTIONAL_TAG = replace(
    TAG,
    parse=lambda word: "" if word == "undef" else check_tag(word),
    format=lambda tag: tag or "undef",
    choices=("undef", *TAG.choices),
)


def shared_options() -> tuple[Option[DataType | None], Option[tuple[str, ...]], Option[str]]:
    """`ddt`, `stag` and `dtag`."""
    ddt = "dst type; it counts only if dtag is not undef"
    stag = "source layouts; one for all, or one for each"
    dtag = "dst layout; any follows the sources, and undef also takes the type of src0"
    return (
        Option("--ddt", OPTIONAL_DTYPE, "f32", ddt, basic=True, of=("dst",)),
        Option("--stag", per_source(TAG), "abx", stag, basic=True, of=EACH_SOURCE),
        Option("--dtag", _OPTIONAL_TAG, "undef", dtag, basic=True, of=("dst",)),
    )


class ManySources(Problem):
    """A problem whose sources are src0, src1 and so on."""

    ddt: Any
    stag: Any
    dtag: Any

    def _key(self) -> tuple[object, ...]:
        """One value for all the sources is the same as that value for each."""
        return self.driver, self.dims, self.name, *self._printed_values(False).values()

    def _printed_values(self, canonical: bool) -> dict[Option[Any], Any]:
        tags = self.stag * len(self.sources) if len(self.stag) == 1 else self.stag
        if not canonical and tags == ("abx",) * len(self.sources):
            tags = ("abx",)
        return super()._printed_values(canonical) | {self.options()["stag"]: tags}

    def _choosing(self, option: str, text: str) -> Self:
        """A type for dst would mean nothing without a layout."""
        changed = super()._choosing(option, text)
        return changed.replace(dtag="any") if option == "ddt" and not self.dtag else changed

    def _with_sources(self, count: int) -> Self:
        if not 1 <= count <= self.most_sources:
            raise InvalidArguments(f"it takes from 1 to {self.most_sources} sources, not {count}")

        def resized(values: Sequence[T]) -> list[T]:
            return [*values, *[values[-1]] * count][:count]

        # A list of one stands for all the sources, unless it is the list that counts them.
        has_shapes = len(self._shape_counts()) > 1
        changes: dict[str, Any] = {
            key: resized(values)
            for key, option in self.options().items()
            if option.syntax.is_list
            and (len(values := getattr(self, key)) > 1 or (key == "sdt" and not has_shapes))
        }
        return self.replace(dims=resized(self.dims) if has_shapes else self.dims, **changes)

    def _for_each(self, flag: str, values: Sequence[T]) -> Sequence[T]:
        count = len(self.sources)
        if len(values) not in (1, count):
            raise InvalidArguments(
                f"{flag} has {len(values)} values for {count} sources: "
                "give one for all, or one for each"
            )
        return [*values] * count if len(values) == 1 else values

    def _sources(self, shapes: Sequence[Dims], types: Sequence[DataType]) -> list[Argument]:
        if len(shapes) > self.most_sources:
            raise InvalidArguments(
                f"it takes at most {self.most_sources} sources, not {len(shapes)}: do it in steps"
            )
        tags = self._for_each("--stag", self.stag)
        return list(map(settled_tensor, self.sources, shapes, types, tags))

    def _dst(self, dims: Dims, first: Argument, like: MemoryDesc) -> Argument:
        dtype = (self.dtag and self.ddt) or first.md.dtype
        return tensor("dst", dims, dtype, self.dtag or "any", like=like).as_output()
