description: DINOv2-S with a whitened embedding, for classes that are enrolled later. The most accurate few-shot recipe.
extends: fewshot-fast   # whose teacher and losses serve when --student or --latency picks another model
data:
  margin: 0
student:
  model: vit_small_patch14_dinov2.lvd142m
  size: 154
