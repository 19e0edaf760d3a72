// The image, audio and video inputs, which accept a chosen, dropped or pasted file and preview it.

import { createElement, createLabel, getById } from "./dom.js";

const MEDIA_MODALITIES = {
  image: { tag: "img", extensions: /\.(heic|heif|avif|tiff?)$/i },
  audio: { tag: "audio", extensions: /\.(opus|flac|m4a|aiff?|amr|caf)$/i },
  video: { tag: "video", extensions: /\.(mkv|mov|m?ts|flv)$/i },
};

export class FileSlots {
  files = {};
  #slots = {};
  #previewUrls = {};

  /** `onAdd` and `onRemove` are called after a user's action. `onError` receives a message. */
  constructor({ onAdd, onRemove, onError }) {
    Object.assign(this, { onAdd, onRemove, onError });
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    const setHighlight = (isDragging) => document.body.classList.toggle("dragging", isDragging);
    addEventListener("dragover", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      setHighlight(true);
    });
    addEventListener("dragleave", () => setHighlight(false));
    addEventListener("drop", (event) => {
      if (!hasFiles(event)) return;
      event.preventDefault();
      setHighlight(false);
      this.#addFiles([...event.dataTransfer.files], event.target.closest?.(".slot")?.dataset.name);
    });
    addEventListener("paste", (event) => {
      const { files, types } = event.clipboardData;
      // An office program copies an image of the text along with the text.
      const isTyping = event.target.matches?.("textarea, input") && types.includes("text/plain");
      if (!files.length || isTyping) return;
      event.preventDefault();
      this.#addFiles([...files]);
    });
  }

  configureSlots(model) {
    this.maxFileBytes = model.limits.max_file_bytes;
    // A model with audio accepts a video for its sound track.
    const accepted = [...model.modalities, ...(model.modalities.includes("audio") ? ["video"] : [])];
    const names = Object.keys(MEDIA_MODALITIES).filter((name) => accepted.includes(name));
    this.#slots = Object.fromEntries(names.map((name) => [name, createElement("div")]));
    getById("slots").replaceChildren(...Object.values(this.#slots));
    getById("slots").parentElement.hidden = !names.length;
    this.replaceFiles(this.files);
  }

  replaceFiles(files) {
    this.files = {};
    for (const name in this.#slots) this.#setFile(name, files[name]);
  }

  #addFiles(files, targetName) {
    const explicitName = files.length === 1 && targetName;
    const entries = files.map((file) => [explicitName || detectModality(file), file]);
    for (const [name, file] of entries) {
      const fileCount = entries.filter(([otherName]) => otherName === name).length;
      const cause = this.#validateFile(name, file, fileCount);
      if (cause) return this.onError(`${file.name} ${cause}.`);
    }
    for (const [name, file] of entries) this.#setFile(name, file);
    this.onAdd();
  }

  #validateFile(name, file, fileCount) {
    const formatMegabytes = (bytes) => `${+(bytes / 1e6).toPrecision(3)} MB`;
    if (!name) return "does not look like a picture, a sound or a video. If it is, drop it on its box";
    if (!this.#slots[name]) return `cannot be used, since this model takes no ${name}`;
    if (fileCount > 1) return `is not the only ${name}. Send one at a time`;
    if (!file.size) return "is empty";
    if (file.size <= this.maxFileBytes) return null;
    const [size, limit] = [file.size, this.maxFileBytes].map(formatMegabytes);
    return `has ${size}, and the limit is ${limit}`;
  }

  #setFile(name, file) {
    const slot = this.#slots[name];
    const hadFocus = slot.contains(document.activeElement);
    URL.revokeObjectURL(this.#previewUrls[name]);
    if (file) this.files[name] = file;
    else delete this.files[name];
    slot.dataset.name = name;
    slot.className = file ? "slot filled" : "slot";
    slot.replaceChildren(...(file ? this.#createPreview(name, file) : this.#createPicker(name)));
    if (hadFocus) slot.querySelector("button").focus();
  }

  #createPicker(name) {
    const picker = createElement("input", { type: "file", hidden: true, id: `${name}-file` });
    picker.onchange = () => {
      const files = [...picker.files];
      picker.value = "";
      if (files.length) this.#addFiles(files, name);
    };
    const onclick = () => picker.click();
    const properties = { type: "button", ariaLabel: `Add ${name}`, onclick };
    return [createElement("button", properties, `+ ${name}`), picker];
  }

  #createPreview(name, file) {
    const src = (this.#previewUrls[name] = URL.createObjectURL(file));
    const preview = createElement(MEDIA_MODALITIES[name].tag, { src, controls: true, alt: "" });
    preview.onerror = () => preview.remove(); // the server reads more formats than a browser
    const onclick = () => {
      this.#setFile(name, null);
      this.onRemove();
    };
    const properties = { type: "button", ariaLabel: `Remove ${name}`, onclick };
    const removeButton = createElement("button", properties, "Remove");
    const fileName = createLabel(file.name, "muted");
    return [preview, createElement("div", { className: "row" }, fileName, removeButton)];
  }
}

function detectModality(file) {
  const names = Object.keys(MEDIA_MODALITIES);
  return (
    names.find((name) => file.type.startsWith(`${name}/`)) ??
    names.find((name) => MEDIA_MODALITIES[name].extensions.test(file.name))
  );
}
