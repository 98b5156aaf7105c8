# DiffusionNFT on a partly trained small-klein. Meant for a CPU. This makes its base:
#   visplan train editors/small-klein train.steps=1000 train.schedule_steps=5000 out=runs/small-klein-1000
out: runs/small-klein-rl

model: {base: runs/small-klein-1000}

nft:
  generations: 4
  sampler: {steps: 2}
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
  steps: 180
  checkpoint_every: 30
  batch_size: 128
  optimizer: muon
  muon_lr: 0.001
  lr: 3e-5
  warmup_steps: 3

validation: {every: 15}
eval: {k: 1, batch_size: 64}
