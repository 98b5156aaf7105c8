# A LoRA that teaches small-klein a second shape. Meant for a CPU, after editors/small-klein.
out: runs/small-klein-hexagon-lora

model: {base: runs/small-klein}
lora: {rank: 64}

objective: {time_mean: 3.5, time_std: 1.5, time_shift: 1}

data:
  train: {task: maze, shape: hexagon, size: 4, resolution: 64}
  validation: {task: maze, shape: hexagon, size: 4, resolution: 64, count: 50}
  test: {task: maze, shape: hexagon, size: 4, resolution: 64, count: 200}

train:
  steps: 1000
  checkpoint_every: 250
  batch_size: 24
  optimizer: muon
  muon_lr: 0.008
  schedule: linear
  warmup_steps: 20
  hold: 0.3

validation: {every: 250}
eval: {k: 1, batch_size: 50}
