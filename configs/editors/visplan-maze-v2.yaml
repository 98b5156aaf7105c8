# The recipe of the shipped model visplan-maze-v2. Meant for a CPU: about an hour on one core.
out: runs/visplan-maze-v2

model:
  family: builtin-maze

objective:
  time_mean: 20  # pure noise, as in the sampler's only step
  loops: 10
  warm_loops: 4
  rare_warm_loops: 160
  settling: 0.005
  still: 0.15

sampler:
  steps: 1
  most_loops: 3000
  still: 0.1
  damping: 0.4
  views: 7
  early_exit: true
  pen_down: 0.2

data:
  train:
    - &lines
      task: maze
      shape: [square, triangle]
      size: [5, 7, 9]
      style: varied
      algorithm: [backtracking, backtracking, prim, wilson]
      ends: [opposite, vertical, farthest, farthest-rim, random]
      cell_px: [16, 20, 24]
      weight: 3
    - {<<: *lines, shape: hexagon, size: 3-6, weight: 2}
    - {<<: *lines, shape: circle, size: 3-6, weight: 2}
    - &winding {<<: *lines, style: plain, size: [6, 10], algorithm: backtracking, weight: 1}
    - {<<: *winding, shape: hexagon, size: 4-6, algorithm: [backtracking, prim], weight: 0.5}
    - {<<: *winding, shape: circle, size: 3-7, weight: 1.5}
    # Outer rings are nearly straight, and have cells of other proportions.
    - {<<: *winding, shape: circle, size: 9-12, ends: [vertical, random], weight: 0.25}
    - {<<: *lines, shape: circle, size: 8-10, weight: 0.15}
    - {<<: *lines, shape: square, size: [5, 8, 10], style: diffthinker, ends: random, weight: 1.5}
    - &books
      <<: *lines
      shape: square
      size: [5, 7, 10]
      style: mixed
      aspect: [0.6, 1, 1, 1.5]
      ends: [opposite, vertical, farthest-rim, random]
      weight: 4
    - &curved {<<: *books, shape: [hexagon, circle], size: 3-5, aspect: null, weight: 1.5}
    - {<<: *books, shape: triangle, size: [5, 8], weight: 0.7}
    - {<<: *books, style: printed, ends: [opposite, vertical, farthest-rim], weight: 2}
  validation:
    - {task: maze, shape: [square, hexagon, triangle], size: 12, cell_px: 32, count: 10}
    - {task: maze, shape: circle, size: 10, cell_px: 32, count: 10}
    - {task: maze, shape: [square, hexagon, triangle, circle], size: 6, cell_px: 32, style: varied, count: 10}
    - {task: maze, size: 12, cell_px: 32, style: mixed, count: 20}
  test: amaze-maze

train:
  steps: 16000
  checkpoint_every: 500
  batch_size: 12
  repeats: 3
  optimizer: muon
  muon_lr: 0.012  # Muon's peak learning rate
  lr: 0.003  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.03
  clip_norm: 0.3
  schedule: linear
  warmup_steps: 30
  hold: 0.1  # the share of the steps before the learning rate starts to decay

validation:
  every: 4000

eval:
  k: 1
  batch_size: 10
