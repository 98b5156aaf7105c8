# The recipe of the shipped model visplan-queens-v1. Meant for a CPU.
out: runs/visplan-queens-v1

model:
  family: builtin
  architecture: {block: board, patch: 12, pen: true}

objective: {loops: 6, warm_loops: 0, time_mean: 6}  # timesteps near pure noise
sampler: {steps: 2, loops: 8, most_loops: 256}

data:
  train:
    - &boards {task: queens, size: 4-10, style: varied, cell_px: [20, 24, 32, 48]}
    - {<<: *boards, size: 7-10, style: plain, cell_px: [20, 32]}
  validation: {task: queens, size: 7-10, style: varied, cell_px: 32, count: 50}
  test: amaze-queens

train:
  steps: 2500
  checkpoint_every: 250
  batch_size: 24
  repeats: 8
  optimizer: muon
  muon_lr: 0.015  # Muon's peak learning rate
  lr: 0.003  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.03
  clip_norm: 0.1
  schedule: linear
  warmup_steps: 30
  hold: 0.3  # the share of the steps before the learning rate starts to decay

validation:
  every: 500

eval:
  k: 5
  batch_size: 50
