# Every other recipe lists only what it changes in this one, or in the one that it names with `extends`.
description: DINOv2-S teaches a MobileNetV3-large at 224 px. The balance of accuracy and latency.
method: distill         # or a few-shot one: fewshot, protonet, rsad or ffsnet, whose keys are in defaults/few-shot.yaml
seed: 0
report: true            # write report.html into the run
adapt: true             # leave out an augmentation that erases the classes, and a teacher that does not know them

budget:                 # with these, timings on the target choose student.model and student.size
  ms: null              # for one photo on one thread
  target: null
  device: null          # ssh://USER@HOST; null means this machine

data:
  path: null            # the folder to use when DATA is left out; null means ./data
  unlabeled: null       # a folder of more photos, which the teacher labels
  file_column: null     # columns of a label table; null finds each by its name and content
  label_column: null    # or folder: take the classes from the folders, whatever lies beside them
  split_column: null    # or none
  group_column: null    # ties photos of one specimen, so that they stay on one side of the split; or none
  find_copies: true     # keep copies and burst shots from joining training with validation or test
  val_fraction: 0.1     # set aside from each class when there is no val/ folder
  fit: auto             # crop: the centre. pad: the whole photo on grey. stretch: the whole photo. auto: by the photos
  margin: 0.05          # cut from each edge before that crop; use 0 where the edges matter

teacher:
  model: vit_small_patch14_dinov2.lvd142m   # a model's name, a file, an earlier run, or none
  weights: pretrained   # or a file, or random
  size: auto            # on a CPU, a ViT gets 154 px or 2/3 of the student's size; otherwise the model's own, up to 224
  attention: none       # as the student's
  pool: auto
  tune: last-layers     # or whole: every layer, on augmented views
  tune_epochs: 2        # 0 leaves a linear probe
  tune_lr: 2.0e-4
  live: auto            # see each of the student's views (auto: on CUDA), or each photo once
  dismiss: true         # go on without it once the student is clearly better

student:
  model: mobilenetv3_large_100.ra_in1k   # a model's name, a file, or an earlier run
  weights: pretrained   # or a file, or random
  size: 224             # or width by height, such as 384x128
  reshape: true         # keep that many pixels, but take the photos' proportions; giving a size turns this off
  attention: none       # on the last feature map: pam, its stages pam-first and pam-second, se, or spatial
  pool: auto            # avg or max; auto is the model's own
  freeze: auto          # keep a CNN's first stage and depthwise filters (auto: pretrained, on a CPU), or a ViT's first 2/3

augment:
  min_crop: 0.55        # the smallest share of a photo's area in a view
  flip: true            # turn off where left and right differ: digits, text, handed parts
  colour: 0.1           # how much exposure and white balance vary
  contrast: 0
  cutmix: 0.5           # the share of batches whose views get a strip of another photo; not on episodes
  rotation: 0           # the most, in degrees

losses:                 # weights; 0 turns a loss off
  ce: 0.5               # the labels
  local: 0.5            # the labels, at each place of the last feature map
  kd: 0.5               # softened logits
  dkd: 0                # decoupled KD
  dist: 0               # correlation of probabilities
  sad: 0                # EPANet-KD's softened alignment
  sad_distance: squared # between probabilities: squared, l1 or cosine; or logits, their squared difference
  sad_reduction: mean   # over the classes, or sum
  soft_ce: 0            # cross-entropy with the teacher's probabilities
  feature: 16           # pooled features
  patch: 8              # features place by place
  temperature: 2
  label_smoothing: 0.1

train:
  epochs: auto          # min_epochs from 1,000 photos on, and up to 60 for fewer photos
  min_epochs: 16        # a ViT's last blocks take 4 at most
  minutes: null         # a time budget for the whole command, in place of epochs
  batch_size: 32
  lr: auto              # 5.0e-4, or 1.0e-4 for a pretrained model without batch norm, such as a transformer
  head_lr: 2.0e-3
  refit_head: true      # at the end, add the teacher's class prototypes to a CNN's head, or fit a ViT's again
  use_validation: true  # with under 20 photos a class, the last layer ends by learning from those that were set aside
  weight_decay: 0.02
  decay: linear         # after a warm-up; or constant; or the shares of training after which the rate falls tenfold
  start_size: 0.7       # views start at this share of the student's size, and grow
  device: auto          # cuda, mps or cpu
  precision: auto       # fp32, bf16 or fp16
  tensorboard: false    # log each epoch to tensorboard/ in the run
