description: Integer from input to output, for NPUs such as Arm's Ethos-U. For litert.
hardware: []
activations: int8
weight_bits: 8
phone: true
integer_only: true
max_drop: 1
