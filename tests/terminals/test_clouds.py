"""Each cloud gets the request that the vendor's own SDK sends. All credentials here are made up."""

import base64
import json
import socket
import struct
import sys
import time
import zlib
from types import SimpleNamespace

import anthropic
import openai
import pytest
import trio
import trustme
from google import genai

from agui_trio import Agent, RunError
from agui_trio.errors import ConfigurationError
from agui_trio.terminals import Azure, Bedrock, VertexGemini, terminal_for
from tests.support.model import Answer, fake_model

from .apis import ANTHROPIC, CHAT, GEMINI, RESPONSES, Call
from .chatting import add, rejection

ARN = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-v1:0"


@pytest.fixture(autouse=True)
def nothing_but_loopback(monkeypatch, tmp_path, no_real_keys_or_addresses):
    """The clouds' libraries would look in the home folder, and then ask a metadata server."""
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "CLOUDSDK_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    resolve, others = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise socket.gaierror("Tests stay on loopback")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert not others


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


async def ours_and_theirs(model, name, sdk_call):
    """Our request, and the SDK's when it is given the same conversation."""
    assert (await Agent(terminal_for(name), instructions="Be brief.").run("Hi")).text == "Hello"
    ours = model.requests[-1]
    await trio.to_thread.run_sync(lambda: list(sdk_call(ours.body)))
    theirs = model.requests[-1]
    filled = {name: value for name, value in theirs.body.items() if value != {}}
    assert (ours.path, ours.body) == (theirs.path, filled) and ours is not theirs
    return ours, theirs


def picked(request, *names):
    return [request.headers.get(name) for name in names]


@pytest.mark.parametrize("secret", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
@pytest.mark.parametrize(("prefix", "api"), [("azure", RESPONSES), ("azure-chat", CHAT)])
async def test_azures_dated_api(monkeypatch, prefix, api, secret):
    def sdk_call(body):
        client = openai.AzureOpenAI()
        return (client.responses if api is RESPONSES else client.chat.completions).create(**body)

    async with fake_model(lambda request: api.stream("Hello")) as model:
        set_variables(monkeypatch, AZURE_OPENAI_ENDPOINT=f"{model.url}/", **{secret: "secret"})
        set_variables(monkeypatch, OPENAI_API_VERSION="2025-04-01-preview", OPENAI_API_KEY="other")
        ours, theirs = await ours_and_theirs(model, f"{prefix}:my-gpt", sdk_call)
    assert picked(ours, "api-key", "authorization") == picked(theirs, "api-key", "authorization")


@pytest.mark.parametrize("given", ["", "/openai", "/openai/v1/"])
async def test_azures_current_api_with_an_identity_whose_token_is_kept(monkeypatch, given):
    scopes = []

    class Identity:
        def get_token(self, scope):
            scopes.append(scope)
            return SimpleNamespace(token="token", expires_on=time.time() + 3600)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Identity)
    async with fake_model(lambda request: RESPONSES.stream("Hello")) as model:
        set_variables(monkeypatch, AZURE_OPENAI_ENDPOINT=model.url + given)
        client = openai.OpenAI(base_url=f"{model.url}/openai/v1/", api_key="token")
        requests = await ours_and_theirs(model, "azure:m", lambda b: client.responses.create(**b))
        agent = Agent(Azure("m"))
        assert [(await agent.run("Hi")).usage[0].provider for _ in "12"] == ["azure"] * 2
    assert [request.headers["authorization"] for request in requests] == ["Bearer token"] * 2
    assert scopes == ["https://cognitiveservices.azure.com/.default"] * 2  # one for each terminal


def aws_frame(payload, **headers):
    fields = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        fields += bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value.encode()
    payload = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + fields + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_stream(events, ending=b""):
    data = (base64.b64encode(event.split(b"data: ")[1].strip()).decode() for event in events)
    whole = b"".join(
        aws_frame({"bytes": d}, message_type="event", event_type="chunk") for d in data
    )
    whole += ending
    pieces = [whole[start : start + 97] for start in range(0, len(whole), 97)]
    return Answer(pieces, headers={"content-type": "application/vnd.amazon.eventstream"})


def claude_call(client, name):
    def sdk_call(body):
        fields = {k: v for k, v in body.items() if k not in ("anthropic_version", "stream")}
        return client().messages.create(model=name, stream=True, **fields)

    return sdk_call


def signature_holds(request, url):
    """Signs again what the server received, as AWS does."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    scope, names, signature = request.headers["authorization"].split(", ")
    headers = {name: request.headers[name] for name in names.partition("=")[2].split(";")}
    received = AWSRequest("POST", url + request.path, headers, request.content)
    received.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIDFAKE", "fake"), "bedrock", "eu-west-1")
    text = signer.string_to_sign(received, signer.canonical_request(received))
    is_scoped = scope.endswith(signer.scope(received))
    return is_scoped and signature == f"Signature={signer.signature(text, received)}"


@pytest.fixture
def aws(monkeypatch):
    set_variables(monkeypatch, AWS_ACCESS_KEY_ID="AKIDFAKE", AWS_SECRET_ACCESS_KEY="fake")
    set_variables(monkeypatch, AWS_SESSION_TOKEN="session-token", AWS_REGION="eu-west-1")
    set_variables(monkeypatch, ANTHROPIC_API_KEY="not for the cloud")


@pytest.mark.parametrize("key", [None, "bedrock-key"])
async def test_bedrock(aws, monkeypatch, key):
    async with fake_model(lambda request: aws_stream(ANTHROPIC.stream("Hel", "lo"))) as model:
        set_variables(monkeypatch, ANTHROPIC_BEDROCK_BASE_URL=model.url)
        set_variables(monkeypatch, **({"AWS_BEARER_TOKEN_BEDROCK": key} if key else {}))
        sdk_call = claude_call(anthropic.AnthropicBedrock, ARN)
        ours, theirs = await ours_and_theirs(model, f"bedrock:{ARN}", sdk_call)
    names = "x-api-key", "x-amz-security-token", "accept", *["authorization"] * bool(key)
    assert picked(ours, *names) == picked(theirs, *names)
    assert key or (signature_holds(ours, model.url) and signature_holds(theirs, model.url))


async def test_bedrock_retries_a_throttled_stream_and_calls_tools(aws, autojump_clock):
    slow = aws_frame(
        {"message": "Wait"}, message_type="exception", exception_type="throttlingException"
    )
    calling = aws_stream(ANTHROPIC.stream(Call("add", ('{"a": 1,', '"b": 2}'))))
    async with fake_model(
        aws_stream([], slow), calling, aws_stream(ANTHROPIC.stream("3"))
    ) as model:
        beta = {"anthropic-beta": "one, two"}
        terminal = Bedrock("m", base_url=model.url, api_key="key", headers=beta)
        assert (await Agent(terminal, tools=[add]).run("Sum")).text == "3"
    assert model.requests[2].body["anthropic_beta"] == ["one", "two"]
    assert model.requests[2].body["messages"][-1]["content"][-1]["cache_control"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (
            rejection("The canonical request was x-amz-security-token:session-token", 403),
            "KEY_REFUSED",
        ),
        (aws_stream([], b"\0\0\0\x20" + bytes(28)), "BAD_RESPONSE"),
        (aws_stream(ANTHROPIC.stream("Half", stop=None)), "CUT_OFF"),
    ],
)
async def test_bedrocks_failures_have_their_codes(aws, caplog, answer, expected):
    async with fake_model(answer) as model:
        with pytest.raises(RunError) as raised:
            await Agent(Bedrock("m", base_url=model.url)).run("Hi")
    assert raised.value.code == f"MODEL_{expected}" and "session-token" not in caplog.text


def vertex_server(api):
    def server(request):
        if request.path != "/token":
            return api.stream("Hello")
        token = b'{"access_token": "token", "expires_in": 3600}'
        return Answer([token], headers={"content-type": "application/json"})

    return server


def use_service_account(monkeypatch, folder, url):
    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "from-file", "private_key": key}
    account |= {"client_email": "a@example.com", "token_uri": f"{url}/token"}
    (folder / "account.json").write_text(json.dumps(account))
    set_variables(monkeypatch, GOOGLE_APPLICATION_CREDENTIALS=str(folder / "account.json"))


async def test_claude_on_vertex_with_the_project_of_its_credentials(monkeypatch, tmp_path):
    def client():
        return anthropic.AnthropicVertex(project_id="from-file", access_token="token")

    async with fake_model(vertex_server(ANTHROPIC)) as model:
        use_service_account(monkeypatch, tmp_path, model.url)
        set_variables(monkeypatch, ANTHROPIC_VERTEX_BASE_URL=f"{model.url}/v1")
        set_variables(
            monkeypatch, CLOUD_ML_REGION="us-east5", ANTHROPIC_API_KEY="not for the cloud"
        )
        sdk_call = claude_call(client, "claude@2026")
        ours, theirs = await ours_and_theirs(model, "vertex-anthropic:claude@2026", sdk_call)
    names = "authorization", "x-api-key"
    assert picked(ours, *names) == picked(theirs, *names) == ["Bearer token", None]
    assert [request.path for request in model.requests].count("/token") == 1


async def test_gemini_on_vertex(monkeypatch, tmp_path):
    from google.oauth2.credentials import Credentials

    def sdk_call(body):
        account = {"credentials": Credentials("token", quota_project_id="billed")}
        with genai.Client(vertexai=True, project="p", location="europe-west4", **account) as client:
            config = {"system_instruction": body["systemInstruction"]}
            yield from client.models.generate_content_stream(
                model="g", contents="Hi", config=config
            )

    async with fake_model(vertex_server(GEMINI)) as model:
        use_service_account(monkeypatch, tmp_path, model.url)
        set_variables(monkeypatch, GOOGLE_CLOUD_PROJECT="p", GOOGLE_CLOUD_LOCATION="europe-west4")
        set_variables(monkeypatch, GOOGLE_CLOUD_QUOTA_PROJECT="billed", GOOGLE_API_KEY="other")
        set_variables(monkeypatch, GOOGLE_VERTEX_BASE_URL=model.url)
        ours, theirs = await ours_and_theirs(model, "vertex:g", sdk_call)
    names = "authorization", "x-goog-api-key", "x-goog-user-project"
    assert picked(ours, *names) == picked(theirs, *names) == ["Bearer token", None, "billed"]


@pytest.mark.parametrize("region", ["global", "us", "eu", "us-east5"])
def test_the_default_addresses_are_the_sdks(region):
    assert VertexGemini("m", region=region).base_url.host == (
        anthropic.AnthropicVertex(region=region, access_token="token").base_url.host
    )
    assert Bedrock("m", region=region).base_url.host == (
        anthropic.AnthropicBedrock(aws_region=region, api_key="key").base_url.host
    )


@pytest.mark.parametrize("terminal", [Bedrock, VertexGemini])
async def test_missing_credentials_are_named_and_nothing_is_sent(terminal, monkeypatch, tmp_path):
    set_variables(monkeypatch, GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "missing.json"))
    async with fake_model() as model:
        with pytest.raises(RunError, match="No credentials") as raised:
            await Agent(terminal("m", region="eu", base_url=model.url)).run("Hi")
    assert raised.value.code == "MODEL_KEY_MISSING" and not model.requests


@pytest.mark.parametrize(
    ("name", "variables", "named"),
    [
        ("azure:m", {}, "AZURE_OPENAI_ENDPOINT"),
        ("azure:m", {"AZURE_OPENAI_ENDPOINT": "mine.example"}, "AZURE_OPENAI_ENDPOINT"),
        ("bedrock:m", {}, "AWS_REGION"),
        ("bedrock:m", {"AWS_PROFILE": "absent"}, "absent"),
        ("vertex:m", {"GOOGLE_CLOUD_LOCATION": "other.example/"}, "GOOGLE_CLOUD_LOCATION"),
    ],
)
def test_a_missing_setting_is_named_at_once(monkeypatch, name, variables, named):
    set_variables(monkeypatch, **variables)
    with pytest.raises(ConfigurationError, match=named):
        terminal_for(name)


@pytest.mark.parametrize(
    ("extra", "module"),
    [("azure", "azure.identity"), ("bedrock", "botocore.session"), ("vertex", "google.auth")],
)
def test_a_missing_library_names_its_extra(monkeypatch, extra, module):
    set_variables(monkeypatch, AZURE_OPENAI_ENDPOINT="http://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=rf"\.\[{extra}\]"):
        terminal_for(f"{extra}:m")
