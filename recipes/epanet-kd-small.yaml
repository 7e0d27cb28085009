description: PAM and softened alignment, from DINOv2-S to a MobileNetV4. Runs on a CPU.
extends: fast
adapt: false
teacher:
  dismiss: false
student:
  size: 160
  attention: pam
augment:
  cutmix: 0
losses:
  ce: 1
  local: 0
  kd: 0
  sad: 1
  sad_reduction: sum    # the mean is at most 2 over the number of classes, and vanishes beside the labels
  feature: 0
  patch: 0
  temperature: 1
  label_smoothing: 0
train:
  epochs: 12
  refit_head: false
  use_validation: false
