"""Functions that ``common.peers.run_job`` calls in a subprocess.

They must run on Python 3.12, in environments that lack ``competent`` and most peers. A module that
serves several environments therefore imports each contender inside the function that uses it.
"""
