"""Asks the server of a UI."""

import json
import os
from urllib.error import HTTPError
from urllib.request import urlopen

# A line that gives a submitted script these functions.
IMPORT = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import rest"


def get(url):
    with urlopen(url, timeout=60) as response:
        return json.load(response)


def api(sc, path):
    return get(f"{sc.uiWebUrl}/api/v1/applications/{sc.applicationId}/{path}")


def data(sc, path):
    """What only the pages read."""
    return get(f"{sc.uiWebUrl}/data/{sc.applicationId}/{path}")


def refusal(url):
    """The status and the reason."""
    try:
        get(url)
    except HTTPError as response:
        with response:
            return response.code, response.read().decode()
    raise AssertionError(f"{url} was answered")
