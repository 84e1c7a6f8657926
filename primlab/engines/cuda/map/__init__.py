"""The map schedule on a GPU: each element on its own, in any layouts.

`plan` makes a launch for each box of the loop plan, and `fitting` fits the box to one of the two
`kernels`. `routes` shares its loops among the threads, and `tiling` sizes the tile of a transpose.
`sweep` writes a thread's loads and stores. `warp` tells the Kernel panel what a warp touches.
Large tensors in narrow types have a third kernel, in `narrow`. `tiles` is what it shares with the
transposing one.
"""
