"""`with_local_judge.py URL SCRIPT ARGUMENT...` runs upstream's evaluator with every judge sent to URL.

The evaluator has no flag for its judge's address, which by default is a hosted service.
"""

import runpy
import sys
from pathlib import Path

from langchain_openai import ChatOpenAI

url, script = sys.argv[1:3]
construct = ChatOpenAI.__init__


def construct_for_url(self, **options):
    construct(self, **{**options, "base_url": url})
    if str(self.root_client.base_url).rstrip("/") != url:
        sys.exit(f"The judge points to {self.root_client.base_url}, not to {url}.")


ChatOpenAI.__init__ = construct_for_url
sys.argv = sys.argv[2:]
sys.path.insert(0, str(Path(script).resolve().parent))
runpy.run_path(script, run_name="__main__")
