// Building the page. Users' text only ever becomes text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const note = (text, tag = "p") => element(tag, { className: "quiet" }, text);

export const between = (span) => `${span.start_s.toFixed(1)} to ${span.end_s.toFixed(1)} s`;

export function card(span, title, reason) {
  const caption = element("figcaption", {}, [title, between(span), reason].filter(Boolean).join(" · "));
  const image = element("img", { src: span.preview, alt: `Preview of ${title ?? "the video"}, ${between(span)}` });
  image.onerror = () => caption.append(" · The preview could not be loaded.");
  return element("figure", {}, image, caption);
}

export function showProblem(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: !text });
}

// Wraps an action of the user's, so that its failure is shown and its success clears the last one.
export const reporting = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  showProblem("");
  try {
    await action(event);
  } catch (error) {
    showProblem(error.message);
  }
};
