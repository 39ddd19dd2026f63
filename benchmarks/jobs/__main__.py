"""Run the job ``MODULE.FUNCTION``, with pickled arguments on stdin and the result on stdout."""

import pickle
import sys
from contextlib import redirect_stdout
from importlib import import_module


def main(job_name):
    module_name, function_name = job_name.split(".")
    with redirect_stdout(sys.stderr):  # printed text would corrupt the pickle
        job = getattr(import_module(f"benchmarks.jobs.{module_name}"), function_name)
        result = job(*pickle.load(sys.stdin.buffer))
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main(sys.argv[1])
