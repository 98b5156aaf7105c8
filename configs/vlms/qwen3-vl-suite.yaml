# Qwen3-VL on DiffThinker's whole suite (arXiv 2512.24165): the puzzles of
# editors/qwen-image-edit-suite, answered in writing. It has not been run at full size.
# For one to eight GPUs of 80 GB.
# For its row in the published table, clone github.com/lcqysl/DiffThinker after training, and run
#   visplan eval --model runs/qwen3-vl-suite --data DiffThinker --k 1 --out results/suite
#
# The authors' repository has no script for their supervised Qwen3-VL. The rank, the learning rate
# and the epochs here are those of their editor, and the prompts are our own.
out: runs/qwen3-vl-suite

model:
  base: Qwen/Qwen3-VL-8B-Instruct

lora:
  rank: 32

sampler:
  max_tokens: 2048  # the path through a maze of 32 cells a side can take hundreds of moves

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
  steps: 37500  # five epochs
  checkpoint_every: 250
  batch_size: 16
  lr: 1e-4  # the learning rate
  schedule: cosine
  warmup_steps: 100
  workers: 4

validation:
  every: 1250

eval:
  k: 1
