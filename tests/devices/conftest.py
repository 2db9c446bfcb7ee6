import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # the script behind make test-gpu imports its neighbours by name
