"""The command's process."""

import gc


def main() -> None:
    # Collecting during the imports and at exit finds little, and is much of a short command's time.
    gc.set_threshold(100_000)
    from feedbench.cli import app

    try:
        app(prog_name="feedbench")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
