description: Prototypical networks with a Conv4, from scratch. The few-shot baseline.
method: protonet
data:
  margin: 0.0625        # resize to 96, crop 84
student:
  model: conv4
  weights: random
  size: 84
augment:
  min_crop: 0.6
  colour: 0
train:
  epochs: 400           # 40,000 episodes
  lr: 1.0e-3
  weight_decay: 0
  decay: constant
