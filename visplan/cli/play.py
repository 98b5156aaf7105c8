"""`visplan play`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from visplan.cli.options import Positive, Split


def play(
    *,
    data: str,
    out: Path,
    split: Split | None = None,
    count: Positive | None = None,
    review: Path | None = None,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**16))] = 8765,
) -> None:
    """Serve a page on which people solve puzzles, or check a model's drawings.

    Args:
        data: A generated folder, an AMAZE folder or file, a Hub dataset id, or a benchmark.
        out: The folder in which each answer is saved at once. The same command resumes.
        split: By default test, or the only split that the data has.
        count: How many puzzles each person is shown. By default, all.
        review: A folder of results. People then mark its drawings right or wrong.
        port: The port on 127.0.0.1. With 0, the folder's last port or any free one is used.
    """
    from contextlib import suppress

    from visplan.common.distributed import SINGLE_PROCESS
    from visplan.common.files import claimed
    from visplan.common.stopping import stop_requests
    from visplan.data import open_data
    from visplan.human_eval.play import PlaySession, playable
    from visplan.human_eval.review import ReviewSession
    from visplan.human_eval.server import Server, ending_on_hangup

    puzzles = open_data(data, split)
    puzzles = puzzles if review else playable(puzzles)
    with claimed(out):
        session = (
            ReviewSession(review, puzzles, out, count)
            if review
            else PlaySession(puzzles, out, count)
        )
        with Server(session, port) as server, ending_on_hangup(server):
            # A server that was started in the background would otherwise ignore SIGINT.
            with suppress(KeyboardInterrupt), stop_requests(SINGLE_PROCESS, at_once=True):
                print(f"Open {server.address} in a browser. Ctrl-C ends it.", flush=True)
                server.serve_forever()
            server.finish()
