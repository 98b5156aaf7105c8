"""Train an editor to draw the answer onto the puzzle. The same as `visplan train`.

accelerate launch train/ear.py configs/quickstart.yaml
accelerate launch train/ear.py configs/editors/builtin-squares.yaml
accelerate launch train/ear.py configs/editors/builtin-hexagon-lora.yaml lora.rank=8 out=runs/rank-8
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
