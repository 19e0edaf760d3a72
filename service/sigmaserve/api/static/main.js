// Sends the form's content to the server, and shows the responses.

import { buildCurlCommand, callApi } from "./api.js";
import { createChips, createElement, getById } from "./dom.js";
import { getExamples } from "./examples.js";
import { FileSlots } from "./files.js";
import { showAttributions, showResponse } from "./results.js";

const excludedModalities = new Set();
const slots = new FileSlots({
  onAdd: submitNewInput,
  onRemove: handleFileRemoval,
  onError: showError,
});
const getApiKey = () => getById("key").value.trim();
let model;
let isBusy = false;
let pendingRequest = null; // holds only the newest one, so that dragging the slider builds no queue
let latestRequest = null; // null after the result is cleared
let attributionController = null;

async function loadModelInfo() {
  try {
    model = await callApi("model", getApiKey());
  } catch (error) {
    return error.status === 401 && !getApiKey() ? showKeyForm() : handleError(error);
  }
  getById("model").textContent =
    `Model ${model.name} · version ${model.version} · on ${model.device}`;
  getById("key-form").hidden = getById("error").hidden = true;
  getById("request").hidden = false;
  getById("text-field").hidden = !model.modalities.includes("text");
  getById("labels-field").hidden = !model.accepts_labels;
  getById("labels").placeholder = `By default: ${model.labels.slice(0, 8).join(", ")}`;
  const multiLabelCheckbox = getById("multi-label");
  multiLabelCheckbox.checked = multiLabelCheckbox.defaultChecked = model.task === "multi-label";
  getById("model-labels-field").hidden = model.accepts_labels;
  getById("model-labels").replaceChildren(...createChips(model.labels, 30));
  getById("coverage-field").hidden = !Object.values(model.calibrated).includes(true);
  slots.configureSlots(model);
  const buttons = getExamples(model).map((example) => {
    const onclick = () => loadExample(example).catch(handleError);
    return createElement("button", { type: "button", onclick }, example.title);
  });
  getById("examples").replaceChildren(...buttons);
  if (getApiKey()) buttons[0]?.focus();
}

async function loadExample(example) {
  slots.replaceFiles(await example.fetchFiles());
  getById("text").value = example.text;
  getById("labels").value = example.labels;
  submitNewInput();
}

function readForm() {
  const fields = { ...slots.files };
  const text = getById("text").value.trim();
  const labels = getById("labels").value.split(/[,，、]/).map((name) => name.trim()).filter(Boolean);
  if (text) fields.text = text;
  if (!Object.keys(fields).length) return null;
  if (model.accepts_labels) {
    if (labels.length) fields.labels = labels;
    fields.task = getById("multi-label").checked ? "multi-label" : "single-label";
  }
  if (getById("coverage").value) fields.coverage = getById("coverage").value;
  if (getById("degrade").valueAsNumber) {
    fields.degrade = getById("degrade").valueAsNumber / 100;
    if (getById("degrade-only").value) fields.degrade_only = getById("degrade-only").value;
  }
  return fields;
}

/** Resets the switches and the degradation, which applied to the previous input. */
function submitNewInput() {
  excludedModalities.clear();
  setDegradation(0);
  queueRequest({ shouldScroll: true });
}

async function queueRequest({ shouldScroll = false } = {}) {
  const fields = readForm();
  if (!fields) return showError(`Add an input first: ${model.modalities.join(" or ")}.`);
  if (fields.labels?.length === 1 && fields.task === "single-label") {
    return showError("Give two or more labels, separated by commas, or tick “Several may apply”.");
  }
  attributionController?.abort();
  latestRequest = pendingRequest = { fields, shouldScroll };
  if (isBusy) return;
  setBusy(true);
  while (pendingRequest) {
    const request = pendingRequest;
    pendingRequest = null;
    try {
      await sendRequest(request);
    } catch (error) {
      if (latestRequest) handleError(error);
    }
  }
  setBusy(false);
}

async function sendRequest({ fields, shouldScroll }) {
  const include = ["subsets", "token_sigma", "heatmaps", "contributions"];
  const response = await callApi("explain", getApiKey(), { ...fields, include });
  if (response.model.version !== model.version) await loadModelInfo();
  if (!latestRequest) return; // the form was cleared during the request
  showResponse(response, fields.text, model, excludedModalities);
  updateDegradeOptions(response.modalities);
  getById("error").hidden = getById("welcome").hidden = true;
  getById("result").hidden = false;
  if (shouldScroll) getById("prediction-card").scrollIntoView({ block: "nearest" });
  if (!pendingRequest) loadAttributions(fields, response.model.version);
}

/** Attributions take many times longer than the prediction, so a second request fetches them. */
async function loadAttributions(fields, version) {
  const { signal } = (attributionController = new AbortController());
  const request = { ...fields, include: ["attributions", "heatmaps"] };
  try {
    const response = await callApi("explain", getApiKey(), request, signal);
    if (!signal.aborted && response.model.version === version) showAttributions(response, fields.text);
  } catch (error) {
    const notice = createElement("li", {}, `The attributions are missing. ${error.message}`);
    if (!signal.aborted) getById("notices").append(notice);
  }
}

function updateDegradeOptions(modalities) {
  const select = getById("degrade-only");
  const values = modalities.length > 1 ? [...modalities, ""] : modalities;
  if (String(values) === String([...select.options].map((option) => option.value))) return;
  select.replaceChildren(...values.map((name) => new Option(name || "everything", name)));
}

function setDegradation(percent) {
  getById("degrade").value = percent;
  getById("degrade-value").value = `${percent}%`;
}

function setBusy(busy) {
  isBusy = getById("result").ariaBusy = busy;
  getById("busy-status").textContent = busy ? "Working…" : "";
}

function handleFileRemoval() {
  if (readForm()) submitNewInput();
  else clearResult();
}

function clearResult() {
  attributionController?.abort();
  latestRequest = pendingRequest = null;
  getById("result").hidden = getById("error").hidden = getById("curl-field").hidden = true;
  getById("welcome").hidden = false;
  setDegradation(0);
}

/** Also clears the previous result, which would otherwise appear to belong to this input. */
function showError(message) {
  clearResult();
  getById("welcome").hidden = true;
  Object.assign(getById("error"), { textContent: message, hidden: false });
  getById("error").scrollIntoView({ block: "nearest" });
}

function handleError(error) {
  showError(error.message);
  if (error.status === 401) showKeyForm();
}

function showKeyForm() {
  getById("key-form").hidden = false;
  getById("key").select();
  getById("key").focus();
}

async function copyCurlCommand() {
  const fields = readForm();
  if (!fields) return queueRequest();
  const command = (getById("curl").value = buildCurlCommand(fields, Boolean(getApiKey())));
  getById("curl-field").hidden = false;
  try {
    await navigator.clipboard.writeText(command);
    getById("curl-note").textContent = "Copied. Run it in the folder that holds the files.";
  } catch {
    // Browsers deny clipboard access to a page on plain HTTP, except on localhost.
    getById("curl-note").textContent = "Copy this, and run it in the folder that holds the files.";
    getById("curl").focus();
    getById("curl").select();
  }
}

const createSubmitHandler = (action) => (event) => {
  event.preventDefault();
  action();
};
getById("key-form").onsubmit = createSubmitHandler(loadModelInfo);
getById("request").onsubmit = createSubmitHandler(submitNewInput);
getById("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submitNewInput();
};
getById("degrade").oninput = () => {
  setDegradation(getById("degrade").value);
  queueRequest();
};
getById("degrade-only").onchange = () => getById("degrade").valueAsNumber && queueRequest();
getById("coverage").onchange = getById("multi-label").onchange = () =>
  latestRequest && queueRequest();
getById("copy").onclick = copyCurlCommand;
getById("clear").onclick = () => {
  getById("request").reset();
  slots.replaceFiles({});
  clearResult();
};
loadModelInfo();
