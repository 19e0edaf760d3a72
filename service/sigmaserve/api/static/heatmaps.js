// The server renders the media heatmaps. Text is colored here, because a browser has fonts for
// every writing system.

import { createElement } from "./dom.js";

export function createSigmaHeatmap(modality, response, text, [low, high]) {
  const sigma = response.token_sigma[modality];
  const caption = `${modality}: mean sigma ${sigma.mean.toFixed(2)}`;
  if (modality !== "text") {
    const alt = `${caption}. Blue parts are trusted, and red ones doubtful.`;
    return createElement("img", { src: response.heatmaps[modality], alt });
  }
  return createTextHeatmap(response.degraded_text ?? text, sigma, caption, {
    low,
    high,
    colormap: "--sigma-colormap",
    legend: [`sigma ${low.toFixed(2)}: trusted`, `sigma ${high.toFixed(2)}: doubtful`],
    formatValue: (value) => `sigma ${value.toFixed(2)}`,
  });
}

export function createAttributionHeatmap(modality, response, text) {
  const attribution = response.attributions[modality];
  const caption = `${modality}: evidence for ${attribution.label}`;
  if (modality !== "text") {
    const alt = `${caption}. Green parts support it, and pink ones oppose it.`;
    return createElement("img", { src: response.attribution_heatmaps[modality], alt });
  }
  const limit = Math.max(...attribution.values.map(Math.abs), 1 / attribution.values.length);
  return createTextHeatmap(response.degraded_text ?? text, attribution, caption, {
    low: -limit,
    high: limit,
    colormap: "--attribution-colormap",
    legend: [`-${limit.toPrecision(2)}: opposes`, `+${limit.toPrecision(2)}: supports`],
    formatValue: (value) => `attribution ${value.toFixed(2)}`,
  });
}

function createTextHeatmap(text, { spans, values }, caption, scale) {
  const colors = getComputedStyle(document.documentElement).getPropertyValue(scale.colormap);
  const characters = [...text]; // spans count code points
  const paragraph = createElement("p", { className: "tokens", dir: "auto" });
  let offset = 0;
  spans.forEach(([start, end], index) => {
    if (end <= offset) return; // several tokens can encode one character
    const tokenText = characters.slice(Math.max(start, offset), end).join("");
    const token = createElement("span", { title: scale.formatValue(values[index]) }, tokenText);
    const fraction = (values[index] - scale.low) / (scale.high - scale.low);
    setTokenColor(token, colors.split(","), Math.min(Math.max(fraction, 0), 1));
    paragraph.append(characters.slice(offset, start).join(""), token);
    offset = end;
  });
  paragraph.append(characters.slice(offset).join(""));
  const legendEnds = scale.legend.map((end) => createElement("span", {}, end));
  const legend = createElement("p", { className: "legend" }, ...legendEnds);
  legend.style.setProperty("--colormap", colors);
  return createElement("figure", {}, createElement("figcaption", {}, caption), paragraph, legend);
}

function setTokenColor(token, colormap, fraction) {
  const position = fraction * (colormap.length - 1);
  const index = Math.min(Math.floor(position), colormap.length - 2);
  const colors = `${colormap[index]}, ${colormap[index + 1]} ${100 * (position - index)}%`;
  token.style.background = `color-mix(in srgb, ${colors})`;
  token.style.color = fraction < 0.12 || fraction > 0.86 ? "white" : "black";
}
