# LoRA on a tiny random built-in editor: the whole trainer in seconds. It learns nothing useful.
out: runs/debug/builtin

model:
  family: builtin
  architecture: {width: 8}

lora: {rank: 2, alpha: 4}
objective: {loops: 2, warm_loops: 2}
sampler: {steps: 2, loops: 2}

data:
  train: {task: maze, shape: [square, hexagon], size: 4, cell_px: 10}
  validation: {task: maze, size: 4, cell_px: 10, count: 3}
  test: {task: maze, size: 4-5, cell_px: 10, count: 2}

train: {steps: 6, checkpoint_every: 2, batch_size: 4, lr: 0.01}
validation: {every: 3}
eval: {k: 2}
