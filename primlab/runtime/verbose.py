from primlab.ops.descriptor import Descriptor


def dispatch(engine: str, impl: str, descriptor: Descriptor, reason: str) -> None:
    pass
