from oxfuse.backends.protocol import Backend, hookimpl


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return []
