# Every other profile lists only what it changes in this one.
description: Right on every x86 and ARM CPU. The default for onnx and openvino.
hardware: [x86, x86-vnni, arm]   # on these machines timing picks the precision
prefer: [int8, fp32]             # elsewhere, the first of these that is accurate enough ships
activations: uint8               # uint8, int8, or int8-symmetric (zero point 0)
weight_bits: 7                   # with 8, sums of products saturate on x86 without VNNI
range_estimator: mse             # mse, percentile or minmax
samples: 256                     # calibration photos
phone: false                     # true fixes an onnx file's batch at 1, as phones' accelerators need
integer_only: false              # true leaves no float in a litert file, not even at its input and outputs
max_drop: 0.5                    # points of accuracy, unless --max-drop is given
opset: 17
