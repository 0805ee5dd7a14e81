"""Run the example shop with real workers on a throwaway Redis. Takes under a minute."""

import argparse
import logging
import sys
import time

from django.core.management import call_command

from devtools.demo import shop
from devtools.demo.fleet import Fleet
from devtools.demo.screen import Screen
from devtools.environment import forget_inherited_settings
from devtools.processes import unwind_on_termination
from devtools.servers import RedisServer


def run(server: RedisServer, fleet: Fleet) -> int:
    started_at = time.monotonic()
    # The scenes import the shop's models, which needs Django to be set up.
    from devtools.demo.scenes import HARD, SOFT, Demo, SceneFailed

    screen = Screen(SOFT, HARD)
    logging.getLogger().addHandler(screen)
    demo = Demo(server, fleet, screen)
    failures = []
    try:
        demo.play()
    except SceneFailed as failure:
        failures.append(str(failure))
    finally:
        screen.hide_depth()

    completed = demo.completed()
    unfinished = demo.accepted - completed
    totals = {
        "sent": demo.sent,
        "accepted": len(demo.accepted),
        "refused": len(demo.refused),
        "completed": len(completed),
        # After a failed scene the rest may still be waiting in the queue.
        "unfinished" if failures else "lost": len(unfinished),
    }
    screen.heading(f"Totals, after {time.monotonic() - started_at:.0f} s")
    for name, count in totals.items():
        screen.say(f"{name:<11}{count:>4}")

    if unfinished:
        failures.append(f"{len(unfinished)} accepted tasks did not complete")
    if not failures:
        return 0
    fleet.report("; ".join(failures))
    return 1


def main() -> int:
    parser = argparse.ArgumentParser("scripts/demo", description=__doc__)
    parser.add_argument(
        "--serve", action="store_true", help="instead, leave the shop and its admin running"
    )
    parser.add_argument("--port", type=int, default=0, help="for --serve; by default, a free one")
    arguments = parser.parse_args()
    forget_inherited_settings()
    unwind_on_termination()
    try:
        with (
            RedisServer("--appendonly", "yes") as server,
            RedisServer() as ledger_server,
            Fleet(server) as fleet,
        ):
            shop.point_at(server, ledger_server)
            shop.set_up()
            call_command("migrate", verbosity=0)
            if not arguments.serve:
                return run(server, fleet)
            from devtools.demo.serving import serve

            return serve(server, fleet, arguments.port)
    except KeyboardInterrupt:
        print("\nInterrupted. The workers and Redis are stopped.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
