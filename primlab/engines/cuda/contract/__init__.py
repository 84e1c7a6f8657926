"""Matmul, inner product and convolution on a GPU. Start with `plan`, which joins the parts.

`operands` reads a contraction's index map as a matmul, whose `views` say where each element lies.
Four generators sum the products of a tile: `wgmma` (Hopper), `mma` (Ampere and later), `unpack`
(narrow weights) and `tiled` (any card). `tiling` chooses the tile and `grid` hands out tiles.
All leave their totals to `epilogue`, which applies scales, bias and post-ops and writes dst.

The tile follows the size: from 64x32 to 128x256 for `wgmma`. If dst is too small to fill the card,
K is split, and a second kernel adds the slices in a fixed order, in f64. A K above 32,768 is always
split, into slices of at most 8,192, because one f32 total drifts as it grows.

A convolution is an implicit GEMM, whose loads follow the window:

- Channels-last, with a multiple of 128 bytes of channels and at least 128 KiB in all: on `wgmma`,
  TMA's im2col mode fetches a tap of many pixels at once. It follows strides of up to 8.
- Channels-last, with a multiple of 16 bytes of channels: four warps gather the window with
  `cp.async`, which fills in zeros over the padding. `wgmma` leaves this to `mma` for tf32.
- Other layouts and channel counts, on tensor cores: the tensor is first repacked into scratch as
  channels-last, and zero channels fill up each pixel: three become eight. So the scratch memory has
  about the size of that tensor.
- f32, and groups of too few channels: `tiled` reads any layout where it lies.
- Backward by data, and deconvolution: a stride of 2x2 makes four *phases*. Each is a launch that
  computes every other pixel from the taps that meet it. The limit is 4,096 phases.
- Backward by weights: K is the images and their pixels, so it is split as in any long matmul.
- A zero point with padding, or for each channel: `tiled` first convolves one image of zero points,
  and the tensor cores' epilogue subtracts the result.
"""
