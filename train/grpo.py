"""Reinforce a vision-language model, with the verifiers as rewards. The same command resumes.

accelerate launch train/grpo.py configs/vlms/grpo.yaml
accelerate launch train/grpo.py configs/vlms/grpo.yaml model.base=runs/qwen3-vl out=runs/both
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:], "--grpo"])
