description: x86 with AVX-512 VNNI or AVX-VNNI.
hardware: [x86-vnni]
weight_bits: 8
