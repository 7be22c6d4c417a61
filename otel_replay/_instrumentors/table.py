"""Every instrumentor of ours. The last part of each key is its name, which `exclude=` takes."""

# Each instrumentor's module, and the modules that it is installed on once the program has imported them.
TRIGGERS = {
    "runtime.clock": ["time"],
    "runtime.random": ["random"],
    "runtime.uuid": ["uuid"],
    "runtime.debuggers": ["bdb", "pdb", "pydevd", "_pydevd_bundle.pydevd_vars"],
    "runtime.input": ["builtins", "getpass"],
    "runtime.numpy": ["numpy.random"],
    "runtime.uuid_utils": ["uuid_utils.compat"],
    "runtime.timeouts": ["threading"],
    "outputs.stdout": ["sys"],
    "outputs.exceptions": [
        *("logging", "traceback", "loguru._handler", "structlog.processors"),
        *("opentelemetry.sdk.trace", "opentelemetry.trace.span"),
        *("starlette.responses", "starlette._exception_handler", "django.http.response", "flask.app"),
    ],
    "files.files": ["io"],
    "unrecorded.gaps": ["socket"],
    "concurrency.greenlet": ["greenlet"],
    "concurrency.thread_pool": ["multiprocessing.pool"],
    "concurrency.notebooks": ["IPython.core.interactiveshell"],
    "concurrency.asyncio": ["asyncio"],
    "concurrency.threads": ["threading", "concurrent.futures.thread"],
    "http.httpx": ["httpx", "httpx2"],
    "http.aiohttp": ["aiohttp"],
    "http.http_client": ["http.client"],
    "http.requests": ["requests"],
    "http.urllib": ["urllib.request"],
    "http.urllib3": ["urllib3"],
    "models.anthropic": ["anthropic", "anthropic.lib.tools"],
    "models.botocore": ["botocore.session"],
    "models.cohere": ["cohere.base_client"],
    "models.google_auth": ["google.auth"],
    "models.google_genai": ["google.genai"],
    "models.groq": ["groq"],
    "models.huggingface_hub": ["huggingface_hub.inference._providers"],
    "models.litellm": [
        "fastuuid",
        "litellm.main",
        "litellm.anthropic_beta_headers_manager",
        "litellm.rust_bridge.dispatch",
    ],
    "models.openai": ["openai"],
    "frameworks.langchain": ["langchain_core.tools.base"],
    "frameworks.langgraph": [
        "langgraph.checkpoint.base.id",
        "langgraph.prebuilt.tool_node",
        "langgraph.runtime",
        "langgraph.store.memory",
        "langgraph.types",
    ],
    "frameworks.pydantic_ai": ["pydantic_ai"],
    "frameworks.openai_agents": ["agents.run_internal.tool_actions"],
    "frameworks.llama_index": ["llama_index.core.tools", "workflows.context.context"],
    "frameworks.smolagents": ["smolagents"],
    "frameworks.crewai": ["crewai.crew"],
    "frameworks.mcp": [
        "mcp.client.session",
        "mcp.client.stdio",
        "mcp.client.streamable_http",
        "mcp.client.sse",
    ],
    "sql.sqlite3": ["sqlite3", "aiosqlite"],
    "sql.psycopg": ["psycopg", "psycopg_pool"],
    "sql.sqlalchemy": ["sqlalchemy"],
    "processes.subprocess": ["subprocess", "asyncio.subprocess"],
}

# By instrumentor, its parts for other libraries, in the same form. A part that fails goes off alone.
# It is also off whenever its instrumentor is, and `exclude=` does not take its name.
PARTS = {
    "asyncio": {
        "concurrency.uvloop": ["uvloop"],
        "concurrency.anyio": ["anyio.to_thread", "anyio._backends._asyncio"],
    },
}
