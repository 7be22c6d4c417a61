"""One small module for each library, with `install(module, patch)`. See `otel_replay.boundary`."""

# Each instrumentor, and the modules that it is installed on once the program has imported them.
TRIGGERS = {
    "clock": ["time"],
    "random": ["random"],
    "uuid": ["uuid"],
    "asyncio": ["asyncio", "uvloop", "anyio.to_thread"],
    "threads": ["threading", "concurrent.futures.thread"],
    "httpx": ["httpx", "httpx2"],
    "aiohttp": ["aiohttp"],
    "http_client": ["http.client"],
    "requests": ["requests"],
    "urllib": ["urllib.request"],
    "urllib3": ["urllib3"],
    "debuggers": ["bdb", "pdb", "pydevd", "_pydevd_bundle.pydevd_vars"],
    "subprocess": ["subprocess"],
    "sqlite3": ["sqlite3"],
    "psycopg": ["psycopg"],
    "input": ["builtins"],
    "numpy": ["numpy.random"],
}
