"""The map kernel for large tensors in narrow types, where instructions would set the pace.

`structure` says which problems it takes. `planning` chooses a tile and how the threads go through
it, in the terms of `geometry`. `kernel` writes the code, `quantizing` finds a division that it can
shorten, and `warp` tells what a warp touches.
"""
