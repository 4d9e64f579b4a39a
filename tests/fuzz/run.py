"""Fuzz reading, loading, running and saving with atheris, which must be installed.

    python -m tests.fuzz.run FOLDER -max_total_time=600 -timeout=20

FOLDER gathers the inputs, starting from the seeds. libFuzzer takes the other arguments, and stops
at a crash or a hang. An exception does not stop it: the first of each kind is printed, and its
input is kept in the working folder as `fault-*.t7`.
"""

import random
import resource
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["t7"], exclude=["t7.backends.cpu"]):
    import t7
    from tests.fuzz.exercise import LARGEST_SEED, damaged, exercise, seeds

MEMORY_BYTES = 4 * 2**30


def mutate(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.7:
        try:
            return damaged(data, chance)[:max_size]
        except t7.T7Error:
            pass
    return atheris.Mutate(data, max_size)


def keep_faults(data):
    try:
        exercise(data)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
        kept = Path(f"fault-{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}.t7")
        if not kept.exists():
            kept.write_bytes(data)
            print(kept, *traceback.format_exception(error, limit=-6), file=sys.stderr)


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for number, data in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(data)
        exercise(data)  # so that compiling the kernels is not taken for a hang
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    t7.limits.tensor_bytes = 2**22
    atheris.Setup([*sys.argv, f"-max_len={2 * LARGEST_SEED}"], keep_faults, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
