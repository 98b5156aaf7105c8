"""Judge answers that were made elsewhere. The same as `visplan score`.

python eval/score.py --data data/mazes --answers drawings/answers.csv --out runs/scored
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
