description: DINOv2-S itself at 154 px, with its last blocks fine-tuned. The fewest errors.
student:
  model: vit_small_patch14_dinov2.lvd142m
  size: 154
  reshape: true
