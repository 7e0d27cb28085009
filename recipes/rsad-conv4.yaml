description: RSaD with a Conv4, from scratch.
method: rsad
data:
  margin: 0.0625        # resize to 96, crop 84
teacher:                # it only finds the foregrounds
  size: 224
student:
  model: conv4
  weights: random
  size: 84
augment:
  min_crop: 0.6
  colour: 0
train:
  epochs: 400           # 40,000 episodes
  batch_size: 64
  lr: 1.0e-3
  weight_decay: 0.01
  decay: constant
episodes:
  way: 15
pretrain:
  epochs_ratio: 0.5     # 200 epochs
  decay: [0.425, 0.85]
