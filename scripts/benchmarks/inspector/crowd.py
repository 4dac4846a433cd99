"""Many readers, who each make the requests that one real page made.

They run as a script of their own, and paint nothing: twenty browsers would not share the training's cores.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from urllib.request import ProxyHandler, build_opener

READERS = 20
_PAUSE = 3.0  # seconds between one reader's clicks
_CLICKS = (".box.op", "#panel summary >> nth=-1", "[data-open]", "#dock nav button >> nth=-1")
Visit = list[list[str]]  # the addresses that the page asks for as it loads, and then after each click


def recorded(browser: Any, url: str) -> Visit:
    """A reader selects an op, unfolds its value, opens a group and turns to the Training tab."""
    visit: Visit = [[]]
    with browser.new_page() as page:
        page.on("request", lambda request: visit[-1].append(request.url))
        page.goto(url)
        page.wait_for_selector(".box[data-heat='4']")
        for selector in _CLICKS:
            visit.append([])
            page.locator(selector).first.dispatch_event("click")
            page.wait_for_timeout(1000)
        page.wait_for_selector("#variables td .chart")  # so the probes are compiled
    return visit


def start(visit: Visit) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-P", __file__, json.dumps(visit)])


def _replay(visit: Visit, reader: int) -> None:
    time.sleep(reader / READERS * _PAUSE)
    opener = build_opener(ProxyHandler({}))
    with ExitStack() as stream:
        for addresses in visit:
            for address in addresses:
                if "/api/stream" in address:
                    stream.close()
                    stream.enter_context(opener.open(address)).readline()  # later events fit in the socket
                else:
                    with opener.open(address) as response:
                        response.read()
            time.sleep(_PAUSE)


if __name__ == "__main__":
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(_replay, [json.loads(sys.argv[1])] * READERS, range(READERS)))
