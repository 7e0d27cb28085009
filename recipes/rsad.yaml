description: RSaD with a ResNet-12, from scratch. Foregrounds guide the photo branch. Needs a GPU.
method: rsad
data:
  margin: 0.0625        # resize to 96, crop 84
teacher:                # it only finds the foregrounds
  size: 224
student:
  model: resnet12
  weights: random
  size: 84
augment:
  min_crop: 0.6
  colour: 0
train:
  epochs: 400           # 40,000 episodes; the paper takes 60,000 for 1-shot
  batch_size: 64
  lr: 1.0e-3
  weight_decay: 0
  decay: constant
pretrain:
  epochs_ratio: 0.75    # 300 epochs
  nesterov: true
  decay: [0.25, 0.5]
