# DiffusionNFT on a partly trained small-klein. Meant for a CPU. This makes its base:
#   visplan train editors/small-klein train.steps=1000 train.schedule_steps=5000 out=runs/small-klein-1000
out: runs/small-klein-rl
seed: 1  # the base's own seed would bring the puzzles that it has seen

model: {base: runs/small-klein-1000}
sampler: {steps: 2}

nft:
  generations: 4
  noised_copies: 1
  scale_rewards: batch
  # With neither, a step needs no further passes. It then takes a low learning rate to stay stable.
  old_decay: 0
  kl_weight: 0

data:
  train: {task: maze, size: 5, resolution: 64}
  validation: {task: maze, size: 5, resolution: 64, count: 100}
  test: {task: maze, size: 5, resolution: 64, count: 300}

train:
  steps: 160
  checkpoint_every: 40
  batch_size: 128
  optimizer: muon
  muon_lr: 0.0015
  lr: 3e-5
  schedule: linear
  warmup_steps: 3
  hold: 0.3

validation: {every: 40}
eval: {k: 1, batch_size: 64}
