description: DINOv2-S's embedding distilled into a MobileNetV3-large, for classes that are enrolled later.
method: fewshot
teacher:
  size: 140
  tune_epochs: 0        # tuning to the base classes would cost what it knows of others
  dismiss: false
student:
  model: mobilenetv3_large_100.ra_in1k
  size: 224
augment:
  cutmix: 0
losses:
  ce: 0
  local: 0
  kd: 0
  patch: 24
train:                  # short and gentle: the pretrained features are most of what generalizes
  epochs: 5
  start_size: 1
  lr: 2.5e-4
  head_lr: 5.0e-4
episodes:
  shot: 1
