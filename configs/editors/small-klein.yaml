out: runs/small-klein

model:
  family: flux2-klein
  architecture: {size: small}
  fit:
    steps: 600
    data:
      - &mazes {task: maze, shape: [square, hexagon, triangle], size: 4-5, resolution: 64}

objective: {time_mean: 3.5, time_std: 1.5, time_shift: 1}
sampler: {resolution: 64, steps: 8, shift: 20, guidance: 1, prompt_tokens: 8}

data:
  train: {task: maze, size: 5, resolution: 64}
  validation: {task: maze, size: 5, resolution: 64, count: 100}

train:
  steps: 5000
  checkpoint_every: 250
  batch_size: 32
  optimizer: muon
  muon_lr: 0.01
  lr: 0.002
  weight_decay: 0.02
  schedule: linear
  warmup_steps: 30
  hold: 0.5

validation: {every: 250}
eval: {k: 1, batch_size: 50}
