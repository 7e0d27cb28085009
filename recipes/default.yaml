# Every other recipe lists only what it changes in this one.
description: DINOv2-S teaches a MobileNetV4 at 160 px. Under ten minutes for 3,000 photos on two cores.
seed: 0

data:
  path: null            # the folder to use when DATA is left out; null means ./data
  val_fraction: 0.1     # set aside from each class when there is no val/ folder
  fit: crop             # crop: the largest centre square. pad: the whole photo on grey
  margin: 0.05          # cut from each edge before that crop; use 0 where the edges matter

teacher:
  model: vit_small_patch14_dinov2.lvd142m   # a timm name, a weights file, an earlier run, or none
  weights: pretrained   # or a file, or random
  size: auto            # on a CPU, a ViT gets 7/8 of the student's size; otherwise the model's own, up to 224
  tune_epochs: 2        # fine-tuning of the last layers; 0 leaves a linear probe
  tune_lr: 2.0e-4
  live: auto            # see each of the student's views (auto: on CUDA), or each photo once

student:
  model: mobilenetv4_conv_small.e2400_r224_in1k   # a timm name or a weights file
  weights: pretrained   # or a file, or random
  size: 160
  freeze: auto          # keep the first stage and the depthwise filters (auto: pretrained, on a CPU)

augment:
  min_crop: 0.45        # the smallest share of a photo's area in a view
  flip: true            # turn off where left and right differ: digits, text, handed parts
  colour: 0.1           # how much exposure and contrast vary

losses:                 # weights; 0 turns a loss off
  ce: 0.5               # the labels
  local: 0.5            # the labels, at each place of the last feature map
  kd: 0.5               # softened logits
  dkd: 0                # decoupled KD
  dist: 0               # correlation of probabilities
  feature: 16           # pooled features
  patch: 24             # features place by place
  temperature: 2
  label_smoothing: 0.1

train:
  epochs: auto          # about 64,000 views, and from 10 to 80 epochs
  minutes: null         # a time budget for the whole command, in place of epochs
  batch_size: 32
  lr: 1.0e-3
  head_lr: 2.0e-3
  weight_decay: 0.02
  start_size: 0.6       # views start at this share of the student's size, and grow
  device: auto          # cuda, mps or cpu
  precision: auto       # fp32, bf16 or fp16
