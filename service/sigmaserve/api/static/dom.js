// Strings become text nodes, so that no text from a user or a model is ever parsed as markup.

export const getById = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** The `bdi` element stops a right-to-left label from reordering the adjacent text. */
export const createLabel = (name, className = "") => createElement("bdi", { className }, name);

export function createChips(names, maxCount = 12) {
  const chips = names.slice(0, maxCount).map((name) => createLabel(name, "chip"));
  const hiddenCount = names.length - maxCount;
  if (hiddenCount <= 0) return chips;
  return [...chips, createElement("span", { className: "muted" }, `and ${hiddenCount} more`)];
}

export function formatPercent(fraction) {
  if (fraction >= 0.995) return ">99%";
  return fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
}
