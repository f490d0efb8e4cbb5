// Makes elements. Strings go into them only as text.

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const button = (className, onclick, ...children) =>
  make("button", { type: "button", className, onclick }, ...children);
