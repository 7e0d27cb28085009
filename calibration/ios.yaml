description: iPhones and iPads. The default for coreml.
hardware: []
prefer: [fp16, fp32]
activations: int8
weight_bits: 8
phone: true
