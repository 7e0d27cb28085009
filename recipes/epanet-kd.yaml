description: EPANet-KD as published, on PVTv2. PAM in teacher and student, and softened alignment. Needs a GPU.
extends: fast
adapt: false
# The paper's backbones are mit_b4 and mit_b0, whose weights are for non-commercial use only.
data:
  fit: crop
  margin: 0
teacher:
  model: pvt_v2_b4.in1k
  size: 224
  attention: pam
  pool: max
  tune: whole
  tune_epochs: 300
  tune_lr: 1.0e-5
  live: true
  dismiss: false
student:
  model: pvt_v2_b0.in1k
  size: 224
  attention: pam
  pool: max
  freeze: false
augment:
  min_crop: 0.75
  colour: 0
  cutmix: 0
  rotation: 15
losses:
  ce: 1
  local: 0
  kd: 0
  sad: 1
  feature: 0
  patch: 0
  temperature: 1
  label_smoothing: 0
train:
  epochs: 300
  batch_size: 30
  lr: 1.0e-5
  head_lr: 1.0e-5
  weight_decay: 0
  decay: constant
  refit_head: false
  use_validation: false
