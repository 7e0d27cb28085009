description: DINOv2-S teaches a MobileNetV4-small at 144 px. The lowest latency.
student:
  model: mobilenetv4_conv_small.e2400_r224_in1k
  size: 144
  reshape: true
train:
  min_epochs: 14
  start_size: 1
