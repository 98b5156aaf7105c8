# FLUX.2 klein's architecture at small size, from random weights, on 5×5 mazes.
# Meant for a CPU: about an hour on one core.
out: runs/small-klein

model:
  family: flux2-klein
  architecture: {size: small}
  fit:  # the VAE and the tokenizer come first. With the other shapes, adapters can draw those too
    steps: 600
    data: {task: maze, shape: [square, hexagon, triangle], size: 4-5, resolution: 64}

# Timesteps near pure noise: at lower ones the answer shows through, and solving is not learnt.
objective: {time_mean: 3.5, time_std: 1.5, time_shift: 1}
sampler: {resolution: 64, steps: 8, shift: 20, guidance: 1, prompt_tokens: 8}

data:
  train: {task: maze, size: 5, resolution: 64}
  validation: {task: maze, size: 5, resolution: 64, count: 100}
  test: {task: maze, size: 5, resolution: 64, count: 300}

train:
  steps: 5000
  checkpoint_every: 250
  batch_size: 32
  optimizer: muon
  muon_lr: 0.01  # Muon's peak learning rate
  lr: 0.002  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.02
  schedule: linear
  warmup_steps: 30
  hold: 0.5  # the share of the steps before the learning rate starts to decay

validation: {every: 250}
eval: {k: 1, batch_size: 50}
