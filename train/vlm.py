"""Fine-tune a vision-language model to write its answers. The same command again resumes.

accelerate launch train/vlm.py configs/vlms/qwen3-vl.yaml
accelerate launch train/vlm.py configs/vlms/smolvlm.yaml data.step_by_step=true out=runs/steps
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
