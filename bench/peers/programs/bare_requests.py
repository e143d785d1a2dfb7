"""`bare_requests.py BODIES.jsonl URL COUNT` posts ready-made bodies COUNT times, and parses the replies."""

import sys
from pathlib import Path

import aiohttp
import uvloop


async def post_all(bodies, url):
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        for body in bodies:
            async with session.post(f"{url}/chat/completions", data=body) as reply:
                assert (await reply.json())["choices"]


path, url, count = sys.argv[1:]
uvloop.run(post_all(Path(path).read_bytes().splitlines() * int(count), url))
