import re

import pytest

from agui_trio.demo import demo_agent
from agui_trio.server import api_keys
from tests.support.serving import serving


@pytest.mark.parametrize(("options", "status"), [({}, 405), ({"playground": True}, 200)])
async def test_an_app_serves_the_playground_only_if_asked(options, status):
    async with serving(demo_agent, **options) as http:
        assert (await http.get("/")).status_code == status


async def test_the_policy_lets_nothing_in_but_the_pages_own_scripts_and_style():
    async with serving(demo_agent, playground=True) as http:
        one, other = [(await http.get("/")).headers["content-security-policy"] for _ in range(2)]
    rules = dict(rule.split(" ", 1) for rule in one.split("; "))
    assert (rules["default-src"], rules["connect-src"]) == ("'none'", "'self'")
    assert re.fullmatch(r"'nonce-[\w-]{40,}'", rules["script-src"])
    assert "unsafe" not in one
    assert one != other


async def test_markdown_is_rendered_for_users_only_and_within_bounds():
    async with serving(demo_agent, playground=True, identify=api_keys({"k": "ann"})) as http:

        def render(*texts, key="k"):
            headers = {"Authorization": f"Bearer {key}"}
            return http.post("/playground/markdown", json={"texts": texts}, headers=headers)

        assert (await render("*<b>*")).json() == {"html": ["<p><em>&lt;b&gt;</em></p>\n"]}
        assert (await render("a", key="wrong")).status_code == 401
        assert "at most 100000" in (await render("a" * 100_000, "b")).json()["message"]
