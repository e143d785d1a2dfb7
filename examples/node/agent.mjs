// An MCP client for `vakra run --agent-command`. It needs no model: it only matches the question's words.
import { json } from "node:stream/consumers";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const task = await json(process.stdin);
const client = new Client({ name: "node-agent", version: "1.0.0" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.env.VAKRA_MCP_URL)));
const { tools } = await client.listTools();

const words = (text) => new Set(text.toLowerCase().match(/[a-z]{3,}/g)?.map((word) => word.replace(/s$/, "")));
const asked = words(task.query);
const overlap = (text) => [...words(text)].filter((word) => asked.has(word)).length / (words(text).size + 3);
const nearest = (items, textOf) => items.toSorted((a, b) => overlap(textOf(b)) - overlap(textOf(a)))[0];
const values = [...task.query.matchAll(/(?<!\w)['"](.+?)['"](?!\w)|\b\d+(?:\.\d+)?\b/g)].map((m) => m[1] ?? Number(m[0]));

async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  return result.isError ? undefined : JSON.parse(result.content[0].text);
}

// Capability 1: filter the starting table by the question's first value, then count or fetch a column.
async function fromTable({ handle, key_details: columns }) {
  const hasSlots = tools.some((tool) => tool.name === "filter_data");
  if (values.length) {
    const before = task.query.slice(0, task.query.indexOf(values[0])).slice(-25);
    const shared = (column) => [...words(column.name)].filter((word) => words(before).has(word)).length;
    const column = columns.toSorted((a, b) => shared(b) - shared(a))[0];
    const filter = { data_label: handle, key_name: column.name, value: values[0] };
    const kept = hasSlots
      ? await call("filter_data", { ...filter, condition: "equal_to" })
      : await call("select_data_equal_to", filter);
    [handle, columns] = [kept?.handle ?? handle, columns.filter((other) => other !== column)];
  }
  const wanted = { data_label: handle, key_name: nearest(columns, (column) => column.name)?.name };
  if (/how many|number of/i.test(task.query)) {
    return hasSlots ? call("aggregate_data", { ...wanted, aggregation_operation: "count" }) : call("compute_data_count", wanted);
  }
  const table = await (hasSlots ? call("retrieve_data", wanted) : call(`get_${wanted.key_name}s`, { data_label: handle }));
  return table?.key_details?.[0].first_3_values ?? table;
}

// Capabilities 2 to 4: call the tool that is most like the question, with the question's values.
async function fromEndpoint() {
  const fitting = tools.filter((tool) => (tool.inputSchema.required ?? []).length === values.length);
  const tool = nearest(fitting, (each) => `${each.name} ${each.description}`);
  const args = Object.fromEntries((tool?.inputSchema.required ?? []).map((name, at) => [name, values[at]]));
  const result = tool && (await call(tool.name, args));
  return result && Object.values(result)[0];
}

const answer = await (task.table ? fromTable(task.table) : fromEndpoint());
console.log(`ANSWER: ${JSON.stringify(answer) ?? "REFUSE"}`);
await client.close();
