# The recipe of the shipped model visplan-maze-v1. Meant for a CPU: about two hours on one core.
out: runs/visplan-maze-v1

model:
  family: builtin
  architecture: {pen: true}

objective:
  rescale: false  # the mazes below are already drawn at the network's scale
  warm_loops: 32
  rare_warm_loops: 128

sampler:
  steps: 1
  loops: 16
  most_loops: 960
  watch: drawing
  still: 0.2
  pen_down: 0.25
  pen_sure: 0.6

data:
  train:
    - &varied
      task: maze
      shape: [square, hexagon, triangle]
      size: [4, 6, 8]
      style: varied
      algorithm: [backtracking, prim, wilson]
      ends: [opposite, vertical, farthest, random]
      # Cell sizes vary a little, as those of a rescaled picture will.
      cell_px: [9.3, 9.6, 9.8, 10, 10.2, 10.4]
    - {<<: *varied, shape: circle, size: 3-7}
    # Backtracking carves the longest paths, which take the most practice.
    - &winding {<<: *varied, style: plain, size: [7, 9], algorithm: backtracking}
    - {<<: *winding, shape: circle, size: 3-6}
  curriculum:
    - samples: 7000
      train:
        - {<<: *varied, style: plain, size: 3-5}
        - {<<: *varied, style: plain, shape: circle, size: 3}
    - samples: 14000
      train:
        - {<<: *varied, size: 4-6}
        - {<<: *varied, shape: circle, size: 3-4}
        - {<<: *winding, shape: circle, size: 3-4}
  validation:
    - {task: maze, shape: [square, hexagon, triangle], size: 12, cell_px: 32, count: 10}
    - {task: maze, shape: circle, size: 8, cell_px: 32, count: 20}
    - {task: maze, shape: [square, hexagon, triangle, circle], size: 5, cell_px: 32, style: varied, count: 10}
  test: amaze-maze

train:
  steps: 14000
  checkpoint_every: 250
  batch_size: 8
  optimizer: muon
  muon_lr: 0.018  # Muon's peak learning rate
  lr: 0.003  # AdamW's, for the weights that Muon leaves out
  weight_decay: 0.03
  clip_norm: 0.1
  schedule: linear
  warmup_steps: 30
  hold: 0.2  # the share of the steps before the learning rate starts to decay

validation:
  every: 3500

eval:
  k: 1
  batch_size: 10
