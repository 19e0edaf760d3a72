// Renders a response. It contains every subset, so excluding a modality needs no new request.

import { createChips, createElement, createLabel, formatPercent, getById } from "./dom.js";
import { createAttributionHeatmap, createSigmaHeatmap } from "./heatmaps.js";

const MIN_BAR_COUNT = 3;

/** `excluded` is the set of modalities that the user has switched off. The switches mutate it. */
export function showResponse(response, text, model, excluded) {
  const { modalities } = response;
  if (modalities.every((name) => excluded.has(name))) excluded.clear();
  const heatmaps = modalities.map((name) =>
    createSigmaHeatmap(name, response, text, model.sigma_scale[name]),
  );
  const switches = modalities.map((name) => {
    const checked = !excluded.has(name);
    const input = createElement("input", { type: "checkbox", role: "switch", checked });
    input.onchange = () => {
      if (input.checked) excluded.delete(name);
      else excluded.add(name);
      renderSelection();
    };
    return createElement("label", { className: "switch" }, input, name);
  });

  function renderSelection() {
    const selected = modalities.filter((name) => !excluded.has(name));
    const cards = Object.keys(response.subsets).map((key) =>
      createSubsetCard(key, response, selected),
    );
    getById("prediction").replaceChildren(...createPredictionSummary(response, selected));
    getById("contributions").replaceChildren(...createContributions(response, selected));
    getById("subsets").replaceChildren(...cards);
    modalities.forEach((name, index) =>
      heatmaps[index].classList.toggle("excluded", excluded.has(name)),
    );
  }

  const transcript = response.transcript?.text ? [`Transcript: ${response.transcript.text}`] : [];
  const notices = [...transcript, ...response.warnings.map((warning) => warning.message)];
  getById("notices").replaceChildren(...notices.map((notice) => createElement("li", {}, notice)));
  getById("heatmaps").replaceChildren(...heatmaps);
  getById("switches").replaceChildren(...switches);
  renderSelection();
}

/** Inserts each modality's attributions after its sigma heatmap. */
export function showAttributions(response, text) {
  [...getById("heatmaps").children].forEach((sigmaHeatmap, index) => {
    const heatmap = createAttributionHeatmap(response.modalities[index], response, text);
    heatmap.classList.add("attribution");
    sigmaHeatmap.after(heatmap);
  });
}

function createPredictionSummary(response, selected) {
  const prediction = response.subsets[selected.join("+")];
  if (!prediction) {
    return [createElement("p", { className: "muted" }, "Every input is off. Switch one on.")];
  }
  const [firstLabel, ...otherLabels] = prediction.labels;
  const details = [`From ${selected.join(" + ")}`, `sigma ${prediction.sigma.toFixed(2)}`];
  if (selected.length > 1 && selected.length === response.modalities.length) {
    details.push(`disagreement ${response.disagreement.toFixed(2)}`);
  }
  const headline = firstLabel ? [createLabel(prediction.labels.join(", "))] : ["No label applies"];
  if (firstLabel && !otherLabels.length) {
    const percent = formatPercent(prediction.probabilities[firstLabel]);
    headline.push(createElement("span", { className: "probability" }, percent));
  }
  const reasons = prediction.review_reasons.map(({ message }) =>
    createElement("li", {}, ...formatInlineCode(message)),
  );
  return [
    createElement("p", { className: "muted" }, details.join(" · ")),
    createElement("p", { className: "row headline" }, ...headline, createReviewBadge(prediction)),
    createPredictionSet(prediction),
    createElement("ul", {}, ...reasons),
  ];
}

/** Describes how each modality changes the probability of the full subset's top label. */
function createContributions(response, selected) {
  if (response.modalities.length < 2) return ["With a second input, you can compare them here."];
  const [topLabel] = rankProbabilities(response.prediction)[0];
  const formatProbability = (subset) => {
    const key = response.modalities.filter((name) => subset.includes(name)).join("+");
    return formatPercent(response.subsets[key]?.probabilities[topLabel]);
  };
  return response.modalities.flatMap((modality) => {
    const otherModalities = selected.filter((name) => name !== modality);
    if (!otherModalities.length) return [];
    const before = formatProbability(otherModalities);
    const after = formatProbability([...otherModalities, modality]);
    const [verb, change] =
      before === after ? ["leave", `at ${after}`] : ["take", `from ${before} to ${after}`];
    const verbPhrase = selected.includes(modality) ? `${verb}s` : `would ${verb}`;
    const label = createElement("strong", {}, createLabel(topLabel));
    return createElement("p", {}, `The ${modality} ${verbPhrase} `, label, ` ${change}.`);
  });
}

function createSubsetCard(key, response, selected) {
  const prediction = response.subsets[key];
  const isExcluded = key.split("+").some((name) => !selected.includes(name));
  const state = key === selected.join("+") ? "current" : isExcluded ? "excluded" : "";
  const isPredicted = (label) => prediction.labels.includes(label);
  const bars = rankProbabilities(prediction)
    .filter(([label], rank) => rank < MIN_BAR_COUNT || isPredicted(label))
    .map(([label, probability]) => createProbabilityBar(label, probability, isPredicted(label)));
  const reasons = new Set(prediction.review_reasons.map(({ code }) => code.replaceAll("_", " ")));
  const details = [`sigma ${prediction.sigma.toFixed(2)}`, ...reasons].join(" · ");
  const title = createElement("h3", {}, key.replaceAll("+", " + "));
  return createElement(
    "article",
    { className: `card ${state}` },
    createElement("div", { className: "heading" }, title, createReviewBadge(prediction)),
    ...bars,
    prediction.calibrated && createPredictionSet(prediction, 5),
    createElement("p", { className: "muted" }, details),
  );
}

function createProbabilityBar(label, probability, isPredicted) {
  const className = isPredicted ? "bar predicted" : "bar";
  const percent = createElement("span", {}, formatPercent(probability));
  const bar = createElement("p", { className }, createLabel(label), percent);
  bar.style.setProperty("--probability", `${100 * probability}%`);
  return bar;
}

function createReviewBadge({ needs_review: needsReview }) {
  const className = needsReview ? "badge review" : "badge";
  return createElement("span", { className }, needsReview ? "Needs review" : "Accepted");
}

function createPredictionSet({ prediction_set: labels }, maxCount) {
  const placeholder = labels ? "empty at this coverage" : "none until the model is calibrated";
  const caption = `Prediction set: ${labels?.length ? "" : placeholder}`;
  const title = createElement("span", { className: "muted" }, caption);
  return createElement("p", { className: "chips" }, title, ...createChips(labels ?? [], maxCount));
}

// JavaScript orders integer-like keys first, which discards the server's order.
const rankProbabilities = (prediction) =>
  Object.entries(prediction.probabilities).sort((a, b) => b[1] - a[1]);
const formatInlineCode = (message) =>
  message.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
