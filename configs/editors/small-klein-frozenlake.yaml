# FLUX.2 klein's architecture at small size, from random weights, on 5×5 FrozenLake maps.
# Meant for a CPU: about a quarter of an hour on one core.
out: runs/small-klein-frozenlake

model:
  family: flux2-klein
  architecture: {size: small}
  fit: {steps: 400}  # the VAE and the tokenizer come first

# Timesteps near pure noise: at lower ones the answer shows through, and solving is not learnt.
objective: {time_mean: 3.5, time_std: 1.5, time_shift: 1}
sampler: {resolution: 80, steps: 4, shift: 20, guidance: 1, prompt_tokens: 8}

# At 80 px, each cell is one token.
data:
  train: {task: frozenlake, size: 5, holes: 0.3, min_moves: 5, resolution: 80, count: 12000}
  validation: {task: frozenlake, size: 5, holes: 0.3, min_moves: 5, resolution: 80, count: 100}
  test: {task: frozenlake, size: 5, holes: 0.3, min_moves: 5, resolution: 80, count: 300}

train:
  steps: 1200
  checkpoint_every: 200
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
