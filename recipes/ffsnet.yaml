description: FFSNet from scratch. It fuses a local, attention-weighted score with a global relation score.
method: ffsnet
data:
  margin: 0
  protocol: ffsnet
student:
  model: conv4_fine
  weights: random
  size: 84
augment:
  min_crop: 1
  colour: 0
  contrast: 0.4
train:
  epochs: 400           # 40,000 episodes; the paper takes 60,000 for 1-shot
  lr: 1.0e-3
  weight_decay: 0
  decay: constant
episodes:
  augment_queries: false
