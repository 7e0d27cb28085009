description: Android phones.
hardware: []
activations: int8
weight_bits: 8
