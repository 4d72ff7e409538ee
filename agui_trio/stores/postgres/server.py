"""A PostgreSQL server: reaching it, making the schema, and running statements on it."""

from importlib.resources import files
from itertools import cycle
from typing import Any
from urllib.parse import unquote

import orjson
import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import set_json_loads

from ...errors import ConfigurationError
from ..backend import REPLY_SECONDS, check_format

# Lost connection, conflict between transactions, too many connections, lock timeout, shutdown, and
# a primary that has become a standby. Connecting again may help with each.
_PASSING = ("08", "40", "53300", "55P03", "57", "25006")

_DEFAULTS = {
    "application_name": "agui-trio",
    "connect_timeout": str(int(REPLY_SECONDS)),
    "target_session_attrs": "read-write",
}

_HAS_TABLES = """
EXISTS (SELECT FROM pg_tables WHERE schemaname = {name} AND tablename = 'agui_format')
"""
_CREATE = f"""
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('agui_trio'), hashtext({{name}}));
    IF NOT {_HAS_TABLES} THEN
        -- IF NOT EXISTS would ask for a right that the owner of a ready schema may lack.
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = {{name}}) THEN
            CREATE SCHEMA {{schema}};
        END IF;
        SET LOCAL search_path = {{schema}}, pg_temp;
        EXECUTE {{script}};
    END IF;
END
"""


class _TimedConnection(psycopg.Connection[Any]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """No setting of libpq or of the server ends the wait for a server that is frozen."""
        return super().wait(gen, interval, timeout or REPLY_SECONDS)


class Server:
    """It keeps no state in a session, so that PgBouncer may pool by transaction.

    `str()` of it is safe to show: the address may hold a password, and this never does.
    """

    def __init__(self, address: str) -> None:
        self._schema, self._options = _parse(address)
        self._connection: _TimedConnection | None = None

    def __str__(self) -> str:
        hosts = self._options.get("host", "localhost").split(",")
        ports = cycle(self._options.get("port", "").split(","))
        places = (f"{host}:{next(ports)}".removesuffix(":") for host in hosts)
        return f"PostgreSQL at {' or '.join(places)}"

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def rows(self, query: str, *values: object) -> list[Any]:
        """Connects if need be. Turns the failures that may pass into `ConnectionError`."""
        try:
            connection = self._connection or self._connect()
            return connection.execute(self._compose(query), values, binary=True).fetchall()
        except Exception as error:
            state = getattr(error, "sqlstate", None)
            if state is None or state.startswith(_PASSING):
                self.close()
                if not isinstance(error, ConfigurationError):
                    raise ConnectionError(" ".join(str(error).split()) or "no answer") from None
            raise

    def value(self, query: str, *values: object) -> Any:
        return self.rows(query, *values)[0][0]

    def _compose(self, query: Any, **more: sql.Composable) -> sql.Composed:
        names = {"schema": sql.Identifier(self._schema), "name": sql.Literal(self._schema)}
        return sql.SQL(query).format(**names, **more)

    def _connect(self) -> _TimedConnection:
        connection = _TimedConnection.connect(
            autocommit=True, prepare_threshold=None, **self._options
        )
        try:
            set_json_loads(orjson.loads, connection)
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _prepare(self, connection: _TimedConnection) -> None:
        if connection.info.server_version < 140000:
            raise ConfigurationError(f"{self} is older than version 14, which is needed.")
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise ConfigurationError(f"{self} needs a database with the encoding UTF8.")
        if not connection.execute(self._compose(f"SELECT {_HAS_TABLES}")).fetchall()[0][0]:
            names = "tables.sql", "writes.sql", "upkeep.sql", "reads.sql"
            script = "".join(files(__package__).joinpath(name).read_text() for name in names)
            block = self._compose(_CREATE, script=sql.Literal(script)).as_string(connection)
            try:
                connection.execute(sql.SQL("DO {}").format(block))
            except psycopg.ProgrammingError as error:
                raise ConfigurationError(
                    f"Cannot make tables in the schema {self._schema} of {self}: "
                    f"{error.diag.message_primary}. Name another with ?schema=NAME."
                ) from None
        query = self._compose("SELECT version FROM {schema}.agui_format")
        check_format(connection.execute(query).fetchall()[0][0], self)


def _parse(address: str) -> tuple[str, dict[str, Any]]:
    """The schema, and the options for libpq."""
    location, _, query = address.partition("://")[2].partition("?")
    pairs = [pair for pair in query.split("&") if pair]
    schemas = [unquote(pair.partition("=")[2]) for pair in pairs if pair.startswith("schema=")]
    query = "&".join(pair for pair in pairs if not pair.startswith("schema="))
    try:
        # An unencoded "/", "?" or "@" in a password would pass part of it off as the host.
        if "://" not in address or "@" in location.partition("/")[2] + query:
            raise ValueError
        if location.count("@") > 1:
            raise ValueError
        options = conninfo_to_dict(f"postgresql://{location}?{query}".removesuffix("?"))
    except (ValueError, psycopg.Error):  # whose message may quote the password
        raise ConfigurationError(
            "A PostgreSQL address is postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE[?OPTIONS], "
            "with libpq's options, and with special characters in the password percent-encoded."
        ) from None
    schema = schemas[-1] if schemas else "agui_trio"
    if not (schema.isascii() and schema.replace("-", "_").isidentifier() and len(schema) < 64):
        raise ConfigurationError("A schema's name is up to 63 letters, digits, - and _.")
    return schema, _DEFAULTS | options | {"client_encoding": "UTF8"}
