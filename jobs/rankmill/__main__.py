"""`python -m rankmill`, and the file that spark-submit runs."""

import sys

if __name__ == "__main__":
    if not __package__:  # run as a script, this folder comes first on the path and its `airflow` would hide Airflow
        sys.path.pop(0)
    from rankmill.cli import main

    sys.exit(main())
