// Calls the HTTP API. A request is an object whose values are Files, strings, or JSON values.

const MESSAGE_BY_STATUS = {
  401: "This server needs its API key. Enter the right one, and connect.",
  503: "The server is busy. Try again in a moment.",
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export async function callApi(route, apiKey, fields, signal) {
  // A valid key is printable ASCII, and `fetch` would throw on other characters.
  const headers = /^[!-~]+$/.test(apiKey) ? { Authorization: `Bearer ${apiKey}` } : {};
  const options = fields ? { method: "POST", body: await buildFormData(fields) } : {};
  const response = await fetch(route, { headers, signal, ...options }).catch(() => {
    throw new ApiError("The server cannot be reached. Check that it is running, and try again.");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const message = MESSAGE_BY_STATUS[response.status] ?? formatProblem(body, response.status);
  throw new ApiError(message, response.status);
}

/** Omits the API key's value. A file of an example has a `url`, which the command downloads first. */
export function buildCurlCommand(fields, hasApiKey) {
  const lines = [`curl ${quoteShellArgument(new URL("predict", location).href)}`];
  if (hasApiKey) lines.push('-H "Authorization: Bearer $SIGMASERVE_API_KEY"');
  for (const [name, value] of Object.entries(fields)) {
    // `-F` would read a text that starts with "@" as a file name, so text uses `--form-string`.
    lines.push(
      value instanceof File
        ? `-F ${quoteShellArgument(`${name}=@"${value.name.replace(/["\\]/g, "\\$&")}"`)}`
        : `--form-string ${quoteShellArgument(`${name}=${serializeValue(value)}`)}`,
    );
  }
  const downloadCommands = Object.values(fields)
    .filter((value) => value.url)
    .map(({ name, url }) => [name, url].map(quoteShellArgument))
    .map(([name, url]) => `test -e ${name} || curl -sSO ${url}`);
  return [...downloadCommands, lines.join(" \\\n  ")].join("\n");
}

async function buildFormData(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value instanceof File) {
      await value.slice(0, 1).arrayBuffer().catch(() => {
        throw new ApiError(`${value.name} has moved or changed. Choose it again.`);
      });
      form.append(name, value);
    } else {
      // In a string field, each line break would become CRLF, which would shift the token spans.
      form.append(name, name === "text" ? new Blob([value]) : serializeValue(value));
    }
  }
  return form;
}

function formatProblem(problem, status) {
  if (!problem?.detail) return `The server answered with error ${status}.`;
  if (!problem.field) return problem.detail;
  return `The ${problem.field} cannot be used: ${problem.detail.slice(problem.field.length + 2)}.`;
}

const serializeValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const quoteShellArgument = (argument) => `'${argument.replaceAll("'", "'\\''")}'`;
