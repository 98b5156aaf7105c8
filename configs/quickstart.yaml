# The built-in editor from scratch, on four maze shapes. Under ten minutes on two CPU cores.
out: runs/quickstart

model:
  family: builtin

objective:
  rescale: false  # the mazes below are already drawn at the network's scale

data:
  train:
    # Cell sizes vary a little, as those of a rescaled picture will.
    - &mazes
      task: maze
      shape: [square, hexagon, triangle]
      size: 4-6
      cell_px: [9.5, 9.7, 9.85, 10, 10.15, 10.3, 10.5]
    # Listing the hardest kinds again draws them twice as often.
    - {<<: *mazes, shape: [square, hexagon, triangle], size: 6}
    - {<<: *mazes, shape: circle, size: 3-4}
    - {<<: *mazes, shape: circle, size: 3-4, seed: 1}
  validation:
    - {task: maze, shape: [square, hexagon, triangle], size: 5-6, cell_px: 32, count: 20}
    - {task: maze, shape: circle, size: 3-4, cell_px: 32, count: 20}
  test:
    - {task: maze, shape: [square, hexagon, triangle], size: 4-6, cell_px: 32, count: 100}
    - {task: maze, shape: circle, size: 3-4, cell_px: 32, count: 100}
    - {task: maze, shape: [square, hexagon, triangle], size: [8, 10], cell_px: 32, count: 30}
    - {task: maze, shape: circle, size: 5-6, cell_px: 32, count: 30}

train:
  steps: 2400
  checkpoint_every: 400
  batch_size: 12
  optimizer: muon
  muon_lr: 0.025
  lr: 0.003
  weight_decay: 0.03
  clip_norm: 0.1
  schedule: linear
  schedule_steps: 2400
  warmup_steps: 30
  hold: 0.5

validation:
  every: 600

eval:
  k: 2
