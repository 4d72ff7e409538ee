"""Token usage as the named counts that a store adds up."""

from collections.abc import Iterable, Mapping

from ag_ui.core import TokenUsage

_PARTS = (
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
)
# Each count is a row to write. What a total has beyond input and output is nearly always nothing.
_OTHER = "other_tokens"
_LARGEST = 2**53 - 1
_PROVIDER_CHARACTERS, _MODEL_CHARACTERS = 50, 150  # a remote agent may send any, and they are keys


def counts_of(usage: Iterable[TokenUsage]) -> dict[str, int]:
    """Each name is ``FIELD~PROVIDER~MODEL``."""
    counts: dict[str, int] = {}
    for entry in usage:
        provider = (entry.provider or "")[:_PROVIDER_CHARACTERS].replace("~", "-")
        label = f"~{provider}~{(entry.model or '')[:_MODEL_CHARACTERS]}"
        fields = vars(entry)
        other = (entry.total_tokens or 0) - (entry.input_tokens or 0) - (entry.output_tokens or 0)
        for field in (*_PARTS, _OTHER):
            if (count := fields.get(field, other) or 0) > 0:
                counts[field + label] = counts.get(field + label, 0) + count
    return counts


def usage_of(counts: Mapping[str, int]) -> list[TokenUsage]:
    """One entry for each provider and model, in the order of their names."""
    by_model: dict[tuple[str, str], dict[str, int]] = {}
    for name, count in counts.items():
        field, _, label = name.partition("~")
        provider, _, model = label.partition("~")
        if field in _PARTS or field == _OTHER:
            by_model.setdefault((provider, model), {})[field] = count
    return [_entry(*label, fields) for label, fields in sorted(by_model.items())]


def _entry(provider: str, model: str, fields: dict[str, int]) -> TokenUsage:
    named = fields.get("input_tokens", 0) + fields.get("output_tokens", 0)
    fields["total_tokens"] = named + fields.pop(_OTHER, 0)
    counts = {field: min(count, _LARGEST) for field, count in fields.items()}
    return TokenUsage.model_validate(
        {"provider": provider or None, "model": model or None} | counts
    )
