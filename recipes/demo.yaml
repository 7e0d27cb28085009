description: The fast tier on small pictures, as the demo uses it.
extends: fast
teacher:
  size: 112
student:
  size: 96
train:
  min_epochs: 8
