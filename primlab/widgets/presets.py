"""Problems from real models, by name."""

PRESETS = {
    "ResNet-50: batch-norm scale": "--binary --stag=nChw16c:any --alg=mul 32x256x56x56:1x256x1x1",
    "ResNet-50: residual add, ReLU": (
        "--binary --stag=nhwc:nhwc --attr-post-ops=relu 32x256x56x56:32x256x56x56"
    ),
    "ResNet-50: to channels-last": "--reorder --stag=nchw --dtag=nhwc 32x256x56x56",
    "ResNet-50: RGB input, padded": "--reorder --stag=nchw --dtag=nChw16c 1x3x224x224",
    "ResNet-50: int8 3x3 weights": (
        "--reorder --ddt=s8 --stag=oihw --dtag=OIhw4i16o4i --attr-scales=dst:per_dim_0 64x64x3x3"
    ),
    "ResNet-50: int8 classifier": (
        "--matmul --dt=u8:s8:f32 --wtag=ba --bia_dt=f32 --attr-scales=src:common:0.05+wei:per_oc "
        "--attr-zero-points=src:common:128 32x2048:2048x1000"
    ),
    "MobileNetV3: squeeze and excite": "--binary --stag=nChw16c:any --alg=mul 8x72x28x28:8x72x1x1",
    "MobileNetV3: hard swish": (
        "--eltwise --dir=FWD_I --tag=nhwc --alg=hardswish --alpha=0.166667 --beta=0.5 8x16x112x112"
    ),
    "DistilBERT: feed-forward, GELU": (
        "--matmul --wtag=ba --bia_dt=f32 --attr-post-ops=gelu_erf 256x768:768x3072"
    ),
    "BERT: masked attention scores": (
        "--matmul --wtag=abdc --attr-post-ops=linear:0.125+add:f32:9 8x12x128x64:8x12x64x128"
    ),
    "Llama 2 7B: int4 projection": (
        "--matmul --dt=bf16:u4:bf16 --wtag=ba --attr-scales=wei:per_ocic:bf16:128x1 "
        "--attr-zero-points=wei:per_ocic:u4:128x1 --attr-fpmath=bf16:true 1x4096:4096x4096"
    ),
    "Llama 2 7B: SwiGLU gate": (
        "--eltwise --dir=FWD_I --dt=bf16 --alg=swish --alpha=1 "
        "--attr-post-ops=mul:bf16:per_tensor 512x11008"
    ),
    "GCN on Cora: sparse neighbours": "--matmul --encoding=csr+0.998:: 2708x2708:2708x16",
}
