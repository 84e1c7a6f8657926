"""The reduce schedule on the GPU: a group of threads shares a row, and agrees on its totals.

A *row* is the elements that share their totals, as along the axis of a softmax. A *run* is the
elements that one load or store moves, and a *fragment* is the runs that a thread holds at once. If
a row does not fit the registers of its group, they loop over it, and each iteration is a *turn*.
Several blocks may each take a *part* of the turns. The *ends* of a ragged row are the elements
outside its aligned runs. The *lead* is the operand whose layout the threads follow.

Start with `plan`. `runs` finds how wide an access can be, `shapes` chooses the fragment and the
group, and `structure` is what the code depends on. `kernels` writes that code: `fragments` the
loads and stores, `folding` the arithmetic, `groups` the exchange between threads, `cluster` that
between blocks, and `staging` the copies in shared memory.
"""
