"""The configurations in docs/deployment.md, with only their addresses and paths changed."""

import re
import subprocess
from contextlib import asynccontextmanager

import httpx

from agui_trio import Client
from tests.support.needs import ROOT, require
from tests.support.processes import Server, free_port

ONE, SEVERAL = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
SEVERAL += ONE.partition("}")[2]


def nginx(config, ports, folder):
    port, ports = free_port(), iter(ports)
    certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout chat.key -out chat.pem"
    subprocess.run([require("openssl"), *certify.split()], cwd=folder, capture_output=True)
    config = re.sub(r"[\d.]+:8000", lambda _: f"127.0.0.1:{next(ports)}", config)
    config = config.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/", "")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; error_log stderr; events {}"
        f"http {{ access_log off; {paths} {config} }}"
    )
    return Server([require("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port)


@asynccontextmanager
async def client_behind_nginx(ports, folder, **options):
    with nginx(SEVERAL, ports, folder) as proxy:
        url = f"https://127.0.0.1:{proxy.wait_until_ready().port}"
        async with (
            httpx.AsyncClient(verify=False, trust_env=False) as http,
            Client(url, agent="default", http_client=http, **options) as client,
        ):
            yield client
