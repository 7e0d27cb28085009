description: iPhones and iPads.
hardware: []
prefer: [fp16, fp32]
activations: int8
weight_bits: 8
