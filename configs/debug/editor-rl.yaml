# DiffusionNFT on a shipped maze editor: the whole RL trainer in seconds. The editor gets too few
# loops to finish its mazes, so that its attempts differ in reward.
out: runs/debug/editor-rl

model:
  base: visplan-maze-v1

lora: {rank: 4}
objective: {loops: 4, warm_loops: 4}
sampler: {steps: 3, shift: 3, loops: 3, most_loops: null, pen_sure: null}
nft: {generations: 4, noised_copies: 2, old_warmup_steps: 2}

data:
  train: {task: maze, size: 5, cell_px: 10}
  validation: {task: maze, size: 5, cell_px: 10, count: 4}
  test: {task: maze, size: 5, cell_px: 10, count: 2}

train: {steps: 4, checkpoint_every: 2, batch_size: 16, lr: 0.001}
validation: {every: 2}
eval: {k: 2}
