// A form's fields, made from a JSON Schema. A field is `{ node, value() }`, and has no value if left empty.

import { element } from "./dom.js";

const MOST_DEPTH = 4; // a schema may refer to itself
const INPUT_TYPES = { date: "date", email: "email", uri: "url" };

export const fieldFor = (schema) => field(schema, { root: schema, label: "Answer", required: true, depth: 0 });

function field(given, context) {
  const schema = resolved(given, context.root);
  const choices = choicesOf(schema, context.root);
  const several = schema.type === "array" && choicesOf(resolved(schema.items, context.root), context.root);
  if (choices) return choiceField(choices, schema, context);
  if (several) return choiceField(several, schema, context, "checkbox");
  if (schema.properties && context.required && context.depth < MOST_DEPTH) return objectField(schema, context);
  return ["string", "number", "integer"].includes(schema.type) ? inputField(schema, context) : jsonField(schema, context);
}

// Follows a reference, and looks through "this or null".
function resolved({ $ref, ...schema } = {}, root) {
  if ($ref) return { ...$ref.split("/").slice(1).reduce((part, key) => part?.[key], root), ...schema };
  const others = schema.anyOf?.filter(({ type }) => type !== "null");
  return others?.length === 1 ? resolved({ ...schema, anyOf: undefined, ...others[0] }, root) : schema;
}

// Pairs of a label and a value.
function choicesOf(schema, root) {
  if (schema.enum) return schema.enum.map((value) => [String(value), value]);
  if ("const" in schema) return [[schema.title ?? String(schema.const), schema.const]];
  if (schema.type === "boolean") return [["Yes", true], ["No", false]];
  const options = (schema.oneOf ?? schema.anyOf)?.map((option) => resolved(option, root));
  const lists = options?.map((option) => (option.enum || "const" in option) && choicesOf(option, root));
  return lists?.every(Boolean) && lists.flat();
}

const hint = ({ description }) => description && element("small", {}, description);
const group = (schema, { label, depth }, nodes) =>
  element("fieldset", {}, depth && element("legend", {}, label), hint(schema), ...nodes);

let groups = 0;

function choiceField(choices, schema, context, type = "radio") {
  const [name, required] = [`choice-${groups++}`, context.required && type === "radio"];
  const inputs = choices.map(([, value]) =>
    element("input", { type, name, required, checked: [schema.default].flat().includes(value) }),
  );
  const chosen = () => choices.filter((_, index) => inputs[index].checked).map(([, value]) => value);
  const labels = choices.map(([label], index) => element("label", { className: "choice" }, inputs[index], label));
  return { node: group(schema, context, labels), value: () => (type === "radio" ? chosen()[0] : chosen()) };
}

function objectField(schema, context) {
  const fields = Object.entries(schema.properties).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    return [name, field(property, { ...context, label: property.title ?? name, required, depth: context.depth + 1 })];
  });
  return {
    node: group(schema, context, fields.map(([, { node }]) => node)),
    value: () => Object.fromEntries(fields.map(([name, { value }]) => [name, value()])),
  };
}

function inputField(schema, { label, required }) {
  const isText = schema.type === "string";
  const input = element("input", { required, type: isText ? (INPUT_TYPES[schema.format] ?? "text") : "number" });
  const step = { integer: 1, number: "any" }[schema.type];
  const limits = { step, min: schema.minimum, max: schema.maximum, minlength: schema.minLength, value: schema.default };
  for (const [name, limit] of Object.entries(limits)) if (limit != null) input.setAttribute(name, limit);
  const value = () => (input.value === "" ? undefined : isText ? input.value : input.valueAsNumber);
  return { node: element("label", {}, label, input, hint(schema)), value };
}

// For what no simpler field can hold.
function jsonField(schema, { label, required }) {
  const input = element("textarea", { required });
  const value = () => {
    try {
      return input.value.trim() ? JSON.parse(input.value) : undefined;
    } catch {
      throw new Error(`${label} must be JSON, such as "text", [1, 2] or {"name": "value"}.`);
    }
  };
  return { node: element("label", {}, `${label}, as JSON`, input, element("small", {}, JSON.stringify(schema))), value };
}
