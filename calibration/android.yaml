description: Android phones. The default for litert.
hardware: []
activations: int8
weight_bits: 8
phone: true
