"""Every contraction as `left @ right`: left is src and right the weights, or their mirror.

It is several small routines that call each other through the launch table, so that a new post-op
chain compiles only `finish`, and a new size compiles nothing:

- `driver` hands out blocks of dst and loops over K;
- `locate` lists a block's offsets, along each dim that has no one stride;
- `pack` copies a block of a factor into the order that the registers want;
- `multiply` is the hot loop, on a tile of accumulators;
- `thin` streams one factor past a few rows or columns of the other, and `sparse` walks nonzeros;
- `unpack` reads 4-bit and 8-bit weights for `thin` and `pack`;
- `keep` and `merge` let threads share a long sum that has few results;
- `finish` applies scales, bias and post-ops, and writes dst.

`loader` finds the matrices in an index map, and `schedule` makes a launch of each phase.
`plan` chooses the path, with `routines` for the code and `blocking` for the sizes of the blocks.
`binding` fills in the table.

A matmul takes one of these paths:

- In general: a block of the weights is packed to half of L2. Six rows of src at a time meet it in a
  tile of 12 or 24 vector registers.
- `any` weights: they resolve to the packed order itself, such as `BA16a16b`, and are read in place.
- At most 8 rows or columns: the big factor is streamed once, unpacked, in the direction that it
  lies.
- 4-bit or 8-bit weights, summed in f32: they are unpacked in registers.
- dst in column order: the mirror image is computed, `wei' @ src'`.
- Sparse: each nonzero adds a multiple of one dense line. The pattern is read when the job is bound.
  With sparse weights, src is first transposed into scratch.

The product depends on the sources' types:

- bf16 by bf16: `vdpbf16ps` on AMD CPUs with AVX-512 BF16, else widened to f32. On Intel's Sapphire
  Rapids that instruction peaks at half of f32's rate. The CPU's name is part of each kernel's cache
  key.
- Integers of up to 8 bits: `vpdpbusd` with VNNI, else widened to 16 bits for `pmaddwd`. Both are
  exact over the whole range; zero points are taken out afterwards, through row and column sums.
- Other integers, or zero points along K: s32 multiplies.
- All else: converted to f32, or to f64 if a tensor is f64, while packing. fp8 goes through the
  CPU's conversion from f16.

Scratch memory follows the block sizes, except for that transposed src. `pd.scratch_bytes` gives it.
"""
