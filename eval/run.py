"""Give a model k attempts at each puzzle, and report PASS@k. The same as `visplan eval`.

python eval/run.py --model runs/quickstart --data amaze-maze --k 5 --out runs/benchmark
accelerate launch eval/run.py --model runs/quickstart --data data/mazes --out runs/mazes
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
