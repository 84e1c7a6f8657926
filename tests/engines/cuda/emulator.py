"""Runs CUDA kernels on the CPU, so that their logic is tested where there is no GPU.

The kernel's own generator writes x86 or arm64 code. Each CUDA thread is a fibre, and blocks, or
clusters of them, run one after another. Every access is checked for bounds and alignment. PTX is
imitated instruction by instruction; TMA and the barriers that go with it are not, so the `wgmma`
kernel needs a real card.
"""

import ctypes
import functools
import re
from collections import namedtuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from primlab.codegen.arguments import Address, Table, leaves, word_of
from primlab.codegen.conversions import decode, encode
from primlab.codegen.ir import F32, I8, I16, I32, I64, Emitter, Value, Variable
from primlab.engines.cuda.buffers import unpacked
from primlab.engines.cuda.calls import WARP
from primlab.engines.cuda.emitter import CudaEmitter, _size
from primlab.memory.buffer import aligned_bytes
from primlab.memory.dims import round_up
from primlab.memory.dtypes import DataType

_libc = ctypes.CDLL(None)
_CONTEXT_BYTES, _STACK_BYTES, _MOST_THREADS = 8192, 1 << 16, 4096  # of a cluster
_MAIL_BYTES = 64  # what one thread shows to the others of its warp
_FIELDS = "thread block blocks words contexts shared shared_bytes mail ranges range_count"
_FIELDS += " fault fault_address spare barriers cluster shared_stride arrivals"
_State = namedtuple("_State", _FIELDS)
_AT = _State(*range(len(_State._fields)))
_FAULTS = {1: "outside every buffer", 2: "misaligned", 3: "outside the shared memory"}

_state = np.zeros(len(_AT), np.int64)
_contexts = np.zeros((_MOST_THREADS + 1, _CONTEXT_BYTES // 8), np.int64)
_stacks = np.zeros((_MOST_THREADS, _STACK_BYTES), np.uint8)
_mail = np.zeros(_MOST_THREADS * _MAIL_BYTES, np.uint8)
_spare = np.zeros(8, np.int64)  # where a faulty access goes instead
_barriers = np.zeros((2 * _MOST_THREADS // WARP, 2), np.int64)  # arrivals, and rounds
_arrivals = np.zeros(
    _MOST_THREADS + 1, np.int64
)  # at the cluster's barrier: each thread's, and all
_PTX_TYPES = {"tf32": "f32", "e4m3": "f8_e4m3", "e5m2": "f8_e5m2"}


class _Emulator(CudaEmitter):
    global_space = shared_space = 0

    def __init__(self, function, capability, threads):
        Emitter.__init__(self, ir.IRBuilder(function.append_basic_block("entry")))
        self.capability, self.threads = capability, threads

    call, intrinsic, saturated = Emitter.call, Emitter.intrinsic, Emitter.saturated
    larger = Emitter.larger

    def word(self, number):
        return number.to(I64) if isinstance(number, Value) else self.constant(number, I64)

    @property
    def state(self):
        return self.pointer(self.word(_state.ctypes.data))

    def routine(self, name, write, *arguments, gives=None):
        """Call a function that is written once a module."""
        if name not in self.builder.module.globals:
            shape = ir.FunctionType(gives or ir.VoidType(), [a.element for a in arguments])
            function = ir.Function(self.builder.module, shape, name)
            e = _Emulator(function, self.capability, self.threads)
            result = write(e, *(Value(e, argument) for argument in function.args))
            e.builder.ret(result.raw) if gives else e.builder.ret_void()
        return self.call(name, gives, *arguments)

    @property
    def fibre(self):
        """The number of a thread in its cluster."""
        return self.state[_AT.thread]

    @property
    def rank(self):
        """The number of a block in its cluster."""
        return self.fibre // self.threads

    @property
    def fibres(self):
        return self.state[_AT.cluster] * self.threads

    def special_register(self, name):
        if name == "tid.x":
            return (self.fibre % self.threads).to(I32)
        if name == "ctaid.x":
            return (self.state[_AT.block] + self.rank).to(I32)
        return self.state[{"nctaid.x": _AT.blocks}[name]].to(I32)

    def switch(self, to):
        contexts, me = self.state[_AT.contexts], self.state[_AT.thread]
        self.state[_AT.thread] = to
        places = (contexts + number * _CONTEXT_BYTES for number in (me, to))
        self.call("swapcontext", I32, *places)

    def wait_while(self, condition, first, count):
        """Let the other fibres of a group run."""
        ask, wait, done = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(ask)
        self.builder.position_at_end(ask)
        self.builder.cbranch(condition().raw, wait, done)
        self.builder.position_at_end(wait)
        self.switch(first + (self.state[_AT.thread] + 1 - first) % count)
        self.builder.branch(ask)
        self.builder.position_at_end(done)

    def barrier(self, number, first, count):
        def write(e, number, first, count):
            own = e.pointer(e.state[_AT.barriers]) + 2 * number
            rounds, own[0] = own[1], own[0] + 1
            with e.when(own[0].equals(count)):
                own[0], own[1] = e.word(0), rounds + 1
            e.wait_while(lambda: own[1].equals(rounds), first, count)

        self.routine("barrier", write, *map(self.word, (number, first, count)))

    def sync(self):
        self.barrier(2 + 2 * self.rank, self.rank * self.threads, self.threads)

    def sync_warp(self):
        self.barrier(1 + self.fibre // WARP * 2, self.fibre.rounded_down(WARP), WARP)

    def wait_in_cluster(self, condition):
        self.wait_while(condition, self.word(0), self.fibres)

    def checked(self, address, size, fault):
        def write(e, address, size, fault):
            fault = e.where((address % size).differs(0), 2, fault)
            with e.when(fault.differs(0)):
                e.state[_AT.fault], e.state[_AT.fault_address] = fault, address
            return e.where(fault.differs(0), e.state[_AT.spare], address)

        return self.routine("checked", write, address, self.word(size), fault, gives=I64)

    def _global(self, address, shape, read_bytes=None):
        def write(e, start, end):
            fault, ranges = Variable(e.word(1)), e.pointer(e.state[_AT.ranges])
            with e.loop(0, 2 * e.state[_AT.range_count], 2) as i:
                fault.value = e.where((start >= ranges[i]) & (end <= ranges[i + 1]), 0, fault.value)
            return fault.value

        size = _size(shape)
        end = address + (size if read_bytes is None else read_bytes.to(I64))
        fault = self.routine("outside", write, address, end, gives=I64)
        return self.builder.inttoptr(self.checked(address, size, fault).raw, shape.as_pointer())

    def _shared(self, offset, shape, block=None):
        offset, size = self.word(offset), _size(shape)
        block = self.rank if block is None else self.word(block)
        is_outside = (offset < 0) | (offset + size > self.state[_AT.shared_bytes])
        fault = self.where(is_outside | (block >= self.state[_AT.cluster]), self.word(3), 0)
        start = self.state[_AT.shared] + block * self.state[_AT.shared_stride]
        address = self.checked(start + offset, size, fault)
        return self.builder.inttoptr(address.raw, shape.as_pointer())

    def shared_address(self, offset):
        return self.integer(offset)

    def mail(self, lane):
        thread = self.fibre.rounded_down(WARP) + self.word(lane)
        return self.pointer(self.state[_AT.mail] + thread * _MAIL_BYTES, I32)

    def exchange(self, shown, read):
        """Show some i32 to the warp, and give what `read` makes of those of all its threads."""
        for place, value in enumerate(shown):
            self.mail(self.thread % WARP)[place] = value
        self.sync_warp()
        results = read()
        self.sync_warp()
        return results

    def high_product(self, x, y):
        return (x.to(I64, signed=False) * y.to(I64, signed=False) >> 32).to(I32)

    def permute_bytes(self, low, high, picks):
        digits = (divmod(picks >> 4 * place & 7, 4) for place in range(4))
        own = ((low, high)[word] >> 8 * byte & 0xFF for word, byte in digits)
        return sum(byte << 8 * place for place, byte in enumerate(own))

    def quick_exp2(self, x):
        return self.intrinsic("exp2", x)

    def quick_inverse(self, x):
        return 1 / x

    hardware_decode, hardware_encode = Emitter.hardware_decode, Emitter.hardware_encode

    def assembly(self, text, operands, gives=(), *, updates=(), is_pure=False):
        for pattern, imitate in INSTRUCTIONS.items():
            if match := re.match(pattern, text):
                return imitate(self, match, *map(self.integer, operands), *updates) or []
        raise NotImplementedError(f"the emulator lacks {text}")


def _shuffle(e, match, value, lane):
    return e.exchange([value], lambda: [e.mail(lane % WARP)[0]])


def _ballot(e, match, vote):
    return e.exchange([vote], lambda: [sum(e.mail(lane)[0] << lane for lane in range(WARP))])


def _copy_async(e, match, target, source, size):
    """At once, so a missing wait is not noticed. Bytes past `size` become zero."""
    words = int(match[1]) // 4
    e.store_shared(target, *[e.integer(0)] * words)
    with e.when(size > 0):
        pointer = e._global(source, ir.VectorType(I32, words), size)
        start = Value(e, e.builder.ptrtoint(pointer, I64))
        with e.loop(0, size) as i:
            e.store_shared(target + i, e.pointer(start, I8)[i])


def _load_matrices(e, match, row_address):
    count, lane = int(match[1]), e.thread % WARP
    e._shared(row_address, ir.VectorType(I32, 4))

    def word(matrix):
        if not match[2]:
            return e.load_shared(e.mail(8 * matrix + lane // 4)[0] + lane % 4 * 4, I32)[0]
        rows = (e.mail(8 * matrix + lane % 4 * 2 + i)[0] for i in range(2))
        low, high = (e.load_shared(row + lane // 4 * 2, I16)[0] for row in rows)
        return low.to(I32, signed=False) | high.to(I32) << 16

    return e.exchange([row_address], lambda: [word(matrix) for matrix in range(count)])


def _multiply(e, match, *registers):
    """m16n8 with 32 bytes of K. The thread 4 * row + i holds the words i and 4 + i of a row."""
    totals = registers[6:]
    real = totals[0].element
    dtypes = [DataType(_PTX_TYPES.get(name, name)) for name in match.groups()]

    def dot(e, place):
        lane, total = e.thread % WARP, Variable(e.constant(0, real))
        row, column = lane // 4, lane % 4 * 2 + place % 2
        with e.loop(0, 8) as k:
            left = e.mail(4 * row + k % 4)[place // 2 + k // 4 * 2]
            right = e.mail(4 * column + k % 4)[4 + k // 4]
            if match[1] == "tf32":
                left, right = left & -(2**13), right & -(2**13)
            for a, b in zip(*map(unpacked, ([left], [right]), dtypes), strict=True):
                total.value += decode(a, dtypes[0], real) * decode(b, dtypes[1], real)
        return total.value

    def read():
        return [
            total + e.routine(match[0], dot, e.integer(place), gives=real)
            for place, total in enumerate(totals)
        ]

    return e.exchange(registers[:6], read)


def _multiply_by_group(e, match, *registers):
    """wgmma in 16 bits, at once. A left factor in registers is laid out as in mma."""
    adds, count, dtype = match[1] == "1", int(match[2]) // 2, DataType(match[3])
    *left, right = registers[: -count if adds else None]
    transposed, is_described = [flag == "1" for flag in match[4].split(", ")], len(left) == 1

    def described(e, descriptor, is_transposed, outer, k):
        """By the PTX manual's canonical layouts for the swizzle of 128 bytes."""
        start, leading, stride = ((descriptor >> at & 0x3FFF).to(I32) << 4 for at in (0, 16, 32))
        if is_transposed:
            at = start + outer // 64 * leading + outer % 64 * 2 + k // 8 * stride + k % 8 * 128
        else:
            at = start + outer // 8 * stride + outer % 8 * 128 + k * 2
        return e.load_shared(at ^ (at >> 7 & 7) << 4, I16)[0].to(I32, signed=False)

    def dot(e, place, right, *left):
        lane, total = e.thread % WARP, Variable(e.constant(0, F32))
        row = e.thread // WARP % 4 * 16 + place // 2 % 2 * 8 + lane // 4
        column = place // 4 * 8 + lane % 4 * 2 + place % 2
        with e.loop(0, 16) as k:
            if left:
                a = described(e, *left, transposed[0], row, k)
            else:
                word = e.mail(lane // 4 * 4 + k // 2 % 4)[place // 2 % 2 + k // 8 * 2]
                a = word >> k % 2 * 16 & 0xFFFF
            b = described(e, right, transposed[-1], column, k)
            total.value += decode(a, dtype, F32) * decode(b, dtype, F32)
        return total.value

    def read():
        name, descriptors = f"wgmma.{dtype}.{transposed}", [right, *left * is_described]
        sums = [e.routine(name, dot, e.integer(i), *descriptors, gives=F32) for i in range(count)]
        return [x + y for x, y in zip(registers[-count:], sums, strict=True)] if adds else sums

    return read() if is_described else e.exchange(left, read)


def _fma_halves(e, match, *pairs):
    dtype = DataType(match[1])

    def both(e, *pairs):
        halves = zip(*(unpacked([pair], dtype) for pair in pairs), strict=True)
        numbers = ([decode(code, dtype, F32) for code in codes] for codes in halves)
        low, high = (encode(x * y + z, dtype) for x, y, z in numbers)
        return low | high << 16

    return [e.routine(match[0], both, *pairs, gives=I32)]


def _widen_e4m3(e, match, pair):
    def both(e, pair):
        codes = unpacked([pair], DataType.f8_e4m3)[:2]
        low, high = (encode(decode(code, DataType.f8_e4m3, F32), DataType.f16) for code in codes)
        return low | high << 16

    return [e.routine(match[0], both, pair.to(I32, signed=False), gives=I32)]


def _load_if(e, match, is_there, address, *kept):
    def loaded():
        words = e.load(address, ir.IntType(int(match[1])), len(kept))
        return [word.to(kept[0].element, signed=False) for word in words]

    return e.choose_all(is_there.differs(0), loaded, lambda: kept)


def _cluster_barrier(e, match):
    arrivals = e.pointer(e.state[_AT.arrivals])
    if match[1] == "arrive":
        arrivals[e.fibre] += 1
        arrivals[_MOST_THREADS] += 1
    else:
        e.wait_in_cluster(lambda: arrivals[_MOST_THREADS] < arrivals[e.fibre] * e.fibres)


def _send(e, match, block, barrier, place, value):
    """The barrier of an inbox is the number of bytes that are still to come."""
    e._write(e._shared(place, value.element, block), [value])
    missing = e._shared(barrier, I32, block)
    e._write(missing, [e._read(missing, 1)[0] - _size(value.element)])


INSTRUCTIONS = {
    r"barrier\.cluster\.(arrive|wait)": _cluster_barrier,
    r"mbarrier\.init.*\n.*expect_tx": lambda e, match, at, size: e.store_shared(at, size),
    r".*\nmapa.*\nst\.async": _send,
    r".*\n.*try_wait\S+\.cluster": lambda e, match, at: e.wait_in_cluster(
        lambda: e.load_shared(at, I32)[0] > 0
    ),
    r"\{ \.reg \.pred p; setp\.ne\.b32 p, \$\d, 0; @p ld\.global(?:\.v\d)?\.u(\d+)": _load_if,
    r"max\.NaN\.f32": lambda e, match, x, y: [e.where((y > x) | y.differs(y), y, x)],
    r"shfl\.sync\.idx": _shuffle,
    r".* vote\.sync\.ballot": _ballot,
    r"cp\.async\.(commit|wait)_group": lambda e, match: None,
    r"cp\.async\.c[ag]\S+ \S+ \S+ (\d+)": _copy_async,
    r"mul\.lo": lambda e, match, x, y: [x * y],
    r"mad\.lo": lambda e, match, x, y, z: [x * y + z],
    r"bfe\.s32 .* 8;": lambda e, match, word, at: [(word >> at << 24).signed_shift(24)],
    r"lop3\.b32 .* 0x6a;": lambda e, match, x, y, z: [x & y ^ z],
    r"fma\.rn\.(\w+)x2": _fma_halves,
    r"$|fence\.proxy|wgmma\.(fence|commit|wait)": lambda e, match, *tied: tied,
    r".* p, (\d), 0; wgmma\S+m64n(\d+)k16\S+\.(\w+) .*, p, 1, 1, ([^;]+);": _multiply_by_group,
    r"ldmatrix\.sync\.aligned\.m8n8\.x(\d)(\.trans)?": _load_matrices,
    r"mma\.sync\.aligned\.m16n8k\d+\.row\.col\.\w+\.(\w+)\.(\w+)": _multiply,
    r"cvt\.rn\.f16x2\.e4m3x2": _widen_e4m3,
    r"cvt\.rna\.tf32": lambda e, match, word: [word + 2**12],
    r"cvt\.rn\.(\w+)x2\.f32": lambda e, match, high, low: [
        encode(high.to(F32), DataType(match[1])) << 16 | encode(low, DataType(match[1]))
    ],
}


@functools.lru_cache(maxsize=64)
def _compiled(kernel):
    module = ir.Module()
    module.triple = llvm.get_process_triple()

    def function(name, count):
        shape = ir.FunctionType(ir.VoidType(), [I64] * count)
        return _Emulator(ir.Function(module, shape, name), kernel.capability, kernel.threads)

    kernel.write(function("kernel", kernel.word_count))
    e = function("fibre", 0)
    with e.loop(0, e.state[_AT.blocks], e.state[_AT.cluster]) as block:
        e.state[_AT.block] = block
        e.call(
            "kernel", None, *(e.pointer(e.state[_AT.words])[i] for i in range(kernel.word_count))
        )
        e.barrier(0, 0, e.fibres)
    e.switch(e.word(_MOST_THREADS))  # the first to get here returns to Python for all
    e.builder.ret_void()

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(module.triple).create_target_machine(opt=0, jit=True)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    engine = llvm.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return engine


def launch(call, words, ranges):
    """`words` are the arguments. `ranges` has the start and end address of each buffer."""
    assert 0 < call.blocks < 2**31
    assert call.blocks % call.cluster == 0
    assert call.cluster * call.kernel.threads <= _MOST_THREADS
    engine = _compiled(call.kernel)
    words, ranges = np.array(words, np.uint64), np.array(ranges, np.int64)
    stride = round_up(call.shared_bytes, 1024)
    shared = aligned_bytes(call.cluster * stride)
    shared[:] = 0xFF  # NaN in every float type, so that reading what nobody wrote shows
    _barriers[:] = _arrivals[:] = 0
    arrays = {"words": words, "contexts": _contexts, "shared": shared, "mail": _mail}
    arrays |= {"ranges": ranges, "spare": _spare, "barriers": _barriers, "arrivals": _arrivals}
    values = {name: array.ctypes.data for name, array in arrays.items()}
    values |= {"blocks": call.blocks, "shared_bytes": call.shared_bytes, "range_count": len(ranges)}
    values |= {"cluster": call.cluster, "shared_stride": stride}
    _state[:] = [values.get(name, 0) for name in _State._fields]

    fibre = ctypes.c_void_p(engine.get_function_address("fibre"))
    for context, stack in zip(
        _contexts[: call.cluster * call.kernel.threads], _stacks, strict=False
    ):
        _libc.getcontext(ctypes.c_void_p(context.ctypes.data))
        context[2:5] = stack.ctypes.data, 0, _STACK_BYTES  # uc_stack, in glibc
        _libc.makecontext(ctypes.c_void_p(context.ctypes.data), fibre, 0)
    _libc.swapcontext(*(ctypes.c_void_p(_contexts[i].ctypes.data) for i in (_MOST_THREADS, 0)))
    fault, address = _state[_AT.fault], _state[_AT.fault_address]
    assert not fault, f"{call.kernel.name} accessed {address:#x}, which is {_FAULTS[fault]}"


def run(calls, buffers):
    """Run calls on arrays of bytes, by the names that their addresses have."""
    for call in calls:
        arrays = list(buffers.values())

        def resolved(leaf, arrays=arrays):
            if isinstance(leaf, Table):
                arrays.append(np.array(leaf.entries, np.int64))
                return arrays[-1].ctypes.data
            is_address = isinstance(leaf, Address)
            return buffers[leaf.buffer].ctypes.data + leaf.offset if is_address else word_of(leaf)

        words = [resolved(leaf) for leaf in leaves(call.arguments)]
        # An atomic on a nibble takes its whole word; allocations are whole words too.
        launch(
            call, words, [(a.ctypes.data, a.ctypes.data + -(-a.nbytes // 4) * 4) for a in arrays]
        )
