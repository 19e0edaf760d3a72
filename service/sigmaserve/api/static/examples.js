const LABELS = "cat, dog, coffee, rocket";
const EXAMPLES = {
  "Photo and title": { image: "cat.jpg", text: "Tabby kitten, playful and house-trained" },
  "A title that conflicts": { image: "coffee.jpg", text: "Golden retriever puppy, ten weeks old" },
  "Photo alone": { image: "coffee.jpg" },
  "Text alone": { text: "Our kitten purrs whenever someone opens the fridge" },
  Speech: { audio: "order.mp3" },
  "Video with sound": { video: "launch.mp4" },
};

/** Returns the examples whose modalities the model accepts. Their files are fetched on demand. */
export function getExamples(model) {
  return Object.entries(EXAMPLES)
    .filter(([, inputs]) => Object.keys(inputs).every((name) => model.modalities.includes(name)))
    .map(([title, { text = "", ...fileNames }]) => ({
      title,
      text,
      labels: LABELS,
      fetchFiles: async () =>
        Object.fromEntries(await Promise.all(Object.entries(fileNames).map(fetchFile))),
    }));
}

async function fetchFile([modality, name]) {
  const url = new URL(`examples/${name}`, import.meta.url).href;
  const content = await (await fetch(url)).blob();
  return [modality, Object.assign(new File([content], name, { type: content.type }), { url })];
}
