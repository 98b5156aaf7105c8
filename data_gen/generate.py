"""Write puzzles to a dataset folder. The same as `visplan generate`.

python data_gen/generate.py maze --shape square,hexagon --size 3-8 --count 800 --out data/mazes
python data_gen/generate.py maze --size 3-16 --count 50 --split test --out data/mazes
"""

import sys

from visplan.cli import main

if __name__ == "__main__":
    main(["generate", *sys.argv[1:]])
