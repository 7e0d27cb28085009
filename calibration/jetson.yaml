description: NVIDIA Jetson and other TensorRT devices. The default for trt.
hardware: []
prefer: [fp16, fp32]
activations: int8-symmetric
weight_bits: 8
