"""Runs JavaScript against the official `@ag-ui/client`."""

import json

import trio

from .needs import require_node_modules
from .processes import clean_environment


async def official_client(script, **values):
    """Run `script` as the body of an async function, and return what it returns.

    It sees `values` by name, and what `tests/node/client.mjs` exports. A warning from the client,
    such as a stripped field or a patch that does not apply, fails the test.
    """
    program = f"""
        import {{ agentAt, record, connectTo, say, stop, HttpAgent }} from "./client.mjs";
        import {{ readFileSync }} from "node:fs";
        const {{ {", ".join(values)} }} = JSON.parse(readFileSync(0, "utf8"));
        const result = await (async () => {{ {script} }})();
        process.stdout.write(JSON.stringify(result ?? null), () => process.exit(0));
    """
    done = await trio.run_process(
        ["node", "--input-type=module", "--eval", program],
        stdin=json.dumps(values).encode(),
        cwd=require_node_modules(),
        env=clean_environment(),
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    assert not (done.returncode or done.stderr), done.stderr.decode()
    return json.loads(done.stdout)
