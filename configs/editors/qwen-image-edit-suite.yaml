# DiffThinker's recipe (arXiv 2512.24165) on its whole suite: FrozenLake, mazes, TSP and Sudoku.
# It has not been run at full size. For one to eight GPUs of 80 GB; for 48 GB, add model.quantize=nf4.
# For its row in the published table, clone github.com/lcqysl/DiffThinker after training, and run
#   visplan eval --model runs/qwen-image-edit-suite --data DiffThinker --k 1 --out results/suite
#
# It differs from their code as editors/qwen-image-edit does, and in these ways:
# - One adapter learns all four tasks. Their script trains an adapter for each.
# - It trains on our prompts, and `visplan eval` then asks the clone's puzzles with theirs.
out: runs/qwen-image-edit-suite

model:
  base: Qwen/Qwen-Image-Edit-2509

lora:
  rank: 32
  targets: [to_q, to_k, to_v, to_out.0, add_q_proj, add_k_proj, add_v_proj, to_add_out,
            img_mlp.net.2, txt_mlp.net.2, img_mod.1, txt_mod.1]

objective: {time: diffsynth, time_weight: bell}

sampler: {convention: diffsynth, resolution: 512, steps: 20, guidance: 4}

data:
  # The authors' sizes, and their 30,000 pairs for each task. A run first finds all these puzzles,
  # which takes a quarter of an hour or so.
  train:
    - &lakes {task: frozenlake, style: diffthinker, size: 16, min_moves: [1, 9, 17, 25, 33], count: 10000}
    - {<<: *lakes, size: 32, min_moves: [1, 14, 27, 40], count: 8000}
    - {<<: *lakes, size: 32, min_moves: 90, holes: 0.4, count: 2000, seed: 1}
    - {<<: *lakes, size: 3, min_moves: [1, 2, 3, 4], count: 300}  # there are few more
    - {<<: *lakes, size: 4, min_moves: [1, 3, 5, 7, 9], count: 1200}
    - {<<: *lakes, size: 5, min_moves: [1, 4, 7, 10, 13], count: 2500}
    - {<<: *lakes, size: 6, min_moves: [1, 5, 9, 13, 17], count: 6000}
    # Each group has a seed of its own, or they would share their mazes.
    - &mazes {task: maze, style: diffthinker, ends: random, size: [8, 16, 32], count: 2000}
    - {<<: *mazes, size: 8, min_path: 6, seed: 1}
    - {<<: *mazes, size: 8, min_path: 11, seed: 2}
    - {<<: *mazes, size: 8, min_path: 16, seed: 3}
    - {<<: *mazes, size: 8, min_path: 21, seed: 4}
    - {<<: *mazes, size: 16, min_path: 9, seed: 5}
    - {<<: *mazes, size: 16, min_path: 17, seed: 6}
    - {<<: *mazes, size: 16, min_path: 25, seed: 7}
    - {<<: *mazes, size: 16, min_path: 33, seed: 8}
    - {<<: *mazes, size: 32, min_path: 14, seed: 9}
    - {<<: *mazes, size: 32, min_path: 27, seed: 10}
    - {<<: *mazes, size: 32, min_path: 90, seed: 11, count: 4000}
    - &tours {task: tsp, style: diffthinker, size: 12-17, count: 5000}
    - &sudokus {task: sudoku, style: diffthinker, givens: [30, 35, 40, 45], count: 30000}
  validation:
    - {<<: *lakes, count: 16}
    - {<<: *mazes, size: 16, count: 16}
    - {<<: *tours, size: 15, count: 16}
    - {<<: *sudokus, count: 16}
  # Each task has a score of its own. The suite's own puzzles need its clone, and `visplan eval`.
  test: {<<: *mazes, count: 100}
  other_tests:
    frozenlake: {<<: *lakes, size: [16, 32], count: 100}
    tsp: {<<: *tours, size: [12, 15, 18], count: 100}
    sudoku: {<<: *sudokus, count: 400}

train:
  steps: 75000  # five epochs
  checkpoint_every: 250
  batch_size: 8
  lr: 1e-4  # the learning rate
  betas: [0.9, 0.999]
  weight_decay: 0.01
  clip_norm: null
  workers: 4
  cache_gb: 0

validation:
  every: 2500

eval:
  k: 1
  batch_size: 10
