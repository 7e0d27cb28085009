description: Tiny images whose left and right differ, such as the demo's digits. About a minute.
extends: fast
data:
  fit: crop
  margin: 0
teacher:
  size: 56
  tune_epochs: 1
student:
  size: 64
augment:
  min_crop: 0.75
  flip: false
  cutmix: 0
train:
  epochs: 6
