# GRPO on a tiny random SmolVLM, in seconds. Its replies hold no answer, so it learns nothing.
out: runs/debug/grpo

model:
  family: vlm

lora: {rank: 4, alpha: 8}
sampler: {max_tokens: 64}  # enough for some random replies to end
grpo: {generations: 8, readable: 1}

data:
  train: {task: keydoor, question: diagnose, size: 5, cell_px: 12}
  test: {task: keydoor, question: diagnose, size: 5, cell_px: 12, count: 2}

train: {steps: 4, checkpoint_every: 2, batch_size: 16, lr: 0.03}
eval: {k: 2}
