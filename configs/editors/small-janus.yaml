# Janus's architecture at small size, from random weights, on 4×4 mazes. Meant for a CPU.
out: runs/small-janus

model:
  family: janus
  architecture: {size: small}
  fit: {steps: 400}  # the VAE and the tokenizer come first

objective: {condition_dropout: 0}
sampler: {source: features, guidance: 1, temperature: 0}

data:
  train: {task: maze, size: 4, resolution: 64, count: 4000}
  validation: {task: maze, size: 4, resolution: 64, count: 50}
  test: {task: maze, size: 4, resolution: 64, count: 200}

train:
  steps: 600
  batch_size: 32
  optimizer: muon
  muon_lr: 0.01  # Muon's peak learning rate
  lr: 0.002  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.02
  schedule: linear
  warmup_steps: 20
  hold: 0.5  # the share of the steps before the learning rate starts to decay

validation: {every: 200}
eval: {k: 1, batch_size: 50}
