description: RSaD from a pretrained MobileNetV3. Runs on a CPU.
extends: rsad-conv4
teacher:
  size: 154
data:
  margin: 0
student:
  model: mobilenetv3_large_100.ra_in1k
  weights: pretrained
  size: 128
train:
  epochs: 6             # 300 episodes
  lr: 3.0e-5
  decay: linear
episodes:
  way: 5
  queries: 5
  per_epoch: 50
pretrain:
  epochs_ratio: 0
