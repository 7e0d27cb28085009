# The keys that only few-shot methods have, with their defaults. All other keys are in ../default.yaml.
data:
  protocol: rsad        # or ffsnet: whose class counts split Stanford Dogs and Cars for few-shot methods

episodes:               # few-shot methods; an episode shrinks to what the data has
  way: 5
  shot: 5
  queries: 15           # of each class
  per_epoch: 100
  val_count: 100        # 5-way episodes of the validation classes, after each epoch
  augment_queries: true

pretrain:               # as a classifier of the base classes, by SGD, before the episodes
  epochs_ratio: 0       # its epochs for each of train.epochs
  lr: 1.0e-3
  weight_decay: 5.0e-4
  nesterov: false
  decay: constant

rsad:
  head: rhs             # highlight and summarize; cross-attention, with a value projection; or none
  guidance: mutual      # one-way; frozen: one-way, from a peer that trained first; or none
  alpha: 5              # the weight of the guidance: the paper's best on CUB; on Dogs it is 1
  peer: null            # another backbone for the foreground branch

masks:                  # RSaD's foregrounds; with neither of these, the teacher finds them
  folder: null          # with a mask for each photo, under the same path and name
  models: []            # ONNX saliency models such as U2-Net and BASNet, joined by OR

ffsnet:
  local: true           # false leaves the relation network alone
  attention: true       # false weights places by their plain similarity
  top_k: 3
