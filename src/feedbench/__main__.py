"""The command's process."""

import gc
import signal


def main() -> None:
    # Collecting during the imports and at exit finds little, and is much of a short command's time.
    gc.set_threshold(100_000)
    try:
        _run()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    finally:
        gc.freeze()


def _run() -> None:
    from feedbench.jobs import interrupts

    # One that is ignored stays so, as under nohup.
    interrupts.heed(n for n in interrupts.SIGNALS if signal.getsignal(n) != signal.SIG_IGN)
    try:
        from feedbench.cli import app

        app(prog_name="feedbench")
    except Exception as error:
        if interrupts.has_come():  # an import that is cut short may raise anything
            raise KeyboardInterrupt from error
        raise
    finally:
        interrupts.leave()


if __name__ == "__main__":
    main()
