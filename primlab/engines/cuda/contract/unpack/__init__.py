"""`unpack`: floats by 4-bit or 8-bit weights, which stay packed until they are in registers.

It computes the transpose of dst. So the weights are the tensor cores' left factor, which may come
from registers, and src is the right one, which may have as few as 8 rows.

`plan` says what it takes and chooses the sizes in `structure`. `kernel` is the loop along K: it
fills `stages`, turns the `weights` into 16-bit floats, and multiplies them in `products`.
"""
