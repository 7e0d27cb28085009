description: ARM CPUs, such as a Raspberry Pi's.
hardware: [arm]
activations: int8
weight_bits: 8
