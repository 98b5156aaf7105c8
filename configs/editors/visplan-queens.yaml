# The recipe of the shipped model visplan-queens. Meant for a CPU: about an hour on one core.
out: runs/visplan-queens

model:
  family: builtin
  architecture: {block: board, patch: 12, width: 96, pen: true, random_start: true}

objective: {loops: 6, warm_loops: 2, rare_warm_loops: 32, time_mean: 20}  # pure noise
sampler: {steps: 1, loops: 8, most_loops: 64, restarts: 100, restart_noise: 0.2}

data:
  train:
    - &boards
      task: queens
      size: 7-10
      style: mixed
      regions: [compact, snaking, snaking, straight, tiny, background, background]
      hardening: 120  # most boards as they are first grown fall to simple elimination
      cell_px: [20, 24, 32]
      weight: 6
    - {<<: *boards, size: 11, weight: 0.7}
    - {<<: *boards, size: 4-6, weight: 0.7}
    - {<<: *boards, size: 4-10, style: varied, hardening: null, weight: 1}
    - {<<: *boards, size: 7-10, style: plain, cell_px: 20, weight: 2}
  validation:
    task: queens
    size: 8-11
    style: mixed
    regions: [compact, snaking, straight, tiny, background]
    hardening: 200
    cell_px: 32
    count: 60
  test: amaze-queens

train:
  steps: 12000
  checkpoint_every: 500
  batch_size: 20
  repeats: 5
  optimizer: muon
  muon_lr: 0.012  # Muon's peak learning rate
  lr: 0.003  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.03
  clip_norm: 0.1
  schedule: linear
  warmup_steps: 30
  hold: 0.1  # the share of the steps before the learning rate starts to decay

validation:
  every: 4000

eval:
  k: 5
  batch_size: 50
