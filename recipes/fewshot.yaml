description: DINOv2-S's embedding in a MobileNetV4, for classes that are enrolled later. The best few-shot recipe.
method: fewshot
teacher:
  tune_epochs: 0        # tuning to the base classes would cost what it knows of others
  dismiss: false
losses:
  ce: 0
  local: 0
  kd: 0
episodes:
  shot: 1
