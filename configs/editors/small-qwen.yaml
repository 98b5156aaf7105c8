# Qwen-Image-Edit's architecture at small size, from random weights, on 4×4 mazes. Meant for a CPU.
out: runs/small-qwen

model:
  family: qwen-image-edit
  architecture: {size: small}
  fit: {steps: 200}  # the VAE and the tokenizer come first

# Timesteps near pure noise: at lower ones the answer shows through, and solving is not learnt.
objective: {time_mean: 3.5, time_std: 1.5, time_shift: 1}
sampler: {resolution: 64, steps: 4, shift: 20, guidance: 1}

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
