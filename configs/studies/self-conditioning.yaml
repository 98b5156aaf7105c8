# Self-conditioning against none, at equal training FLOPs, from a partly trained small-klein.
# Meant for a CPU. The first command makes the base:
#   visplan train editors/small-klein train.steps=1000 train.schedule_steps=5000 out=runs/small-klein-1000
#   visplan sweep studies/self-conditioning
out: runs/studies/self-conditioning
base: editors/small-klein

set:
  model: {base: runs/small-klein-1000}
  data.validation: null
  train.warmup_steps: 10
  train.hold: 0

grid:
  method:  # a self-conditioned step takes 2.4 times the FLOPs
    plain: {train.steps: 240}
    self-conditioning: {train.steps: 100, objective.self_conditioning: true}
seeds: [0, 1, 2]

plots:
  methods: {x: method}
