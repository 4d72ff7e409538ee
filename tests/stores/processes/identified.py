"""Apps whose callers have claims."""

from agui_trio import Identity, create_app
from tests.stores.processes.errands import agent


async def restore(user):
    return Identity(user, {"token": "secret-claim"})


async def identify(request):
    is_known = request.headers.get("authorization") == "Bearer secret-key-that-is-long-enough"
    return await restore("ada") if is_known else None


restoring = create_app(agent, identify=identify, restore_identity=restore)
waiting = create_app(agent, identify=identify)
